"""Computes the features of each item on the driver, which holds about 200 bytes for each.

Each behaviour adds 12 bytes, and each attribute of the catalogue about 30.
"""

from functools import partial
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.activity import HALF_LIVES, Activity
from recsys_spark.dataset.content import CATEGORIES, RELEASED, ItemContent
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import DAY
from recsys_spark.dataset.shown import ItemClicks
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.two_stage import behaviour_features, content_features
from recsys_spark.two_stage.features import IDS, NEVER
from recsys_spark.two_stage.novelty_features import ITEM_AGE, SHARE_OF_RATINGS

_PRIOR_SUCCESSES = 2
_ATTRIBUTE_HALF_LIVES = 3.0, 30.0
_SINCE_LAST_RATING = "days since the item's last rating"
_ROUNDING = 10**6  # microseconds; more than a recent age loses as a float32


def item_features(data: Dataset) -> pa.RecordBatch:
    """Returns a row for each item index, those of the new items included.

    Counts are shares of all items' counts, so that they mean the same at every cut-off.
    """
    ids, content = data.all_ids, data.content
    with_new = partial(np.pad, pad_width=(0, len(data.new_ids)))
    features = {
        name: with_new(values, constant_values=NEVER * (name == _SINCE_LAST_RATING))
        for name, values in _rating_features(data).items()
    }
    stored = content.rows.schema.names if content else []
    categories = content.rows[CATEGORIES] if content and CATEGORIES in stored else None
    features |= dict(zip(IDS, _hashes(ids, categories), strict=False))
    if content and RELEASED in stored:
        ages = content.days_since_release(data.served_day)
        features["days since the item's release"] = np.nan_to_num(ages, nan=NEVER)
    columns = {name: values.astype(np.float32) for name, values in features.items()}
    if content:
        recent, lasting = map(with_new, _attribute_counts(data))
        since = (
            _since_first_known(columns[ITEM_AGE], content, data) if ITEM_AGE in columns else None
        )
        columns |= content_features.item_columns(content, recent, lasting, since)
    return pa.record_batch({"index": np.arange(len(ids), dtype=np.int32), **columns})


def _since_first_known(ages: Floats, content: ItemContent, data: Dataset) -> Floats:
    """An item without a rating may have been released long ago."""
    released = np.nan_to_num(content.days_since_release(data.served_day), nan=NEVER)
    return np.append(ages[: content.rated], released[content.rated :].clip(0)).astype(np.float32)


def _rating_features(data: Dataset) -> dict[str, Doubles]:
    counts = data.item_counts
    features = {
        SHARE_OF_RATINGS: counts / counts.sum(),
        "item's mean rating": data.stats["popularity"].to_numpy() / counts,
    }
    if "days" in data.histories.columns:
        features |= _activity_features(data.activity(), counts.astype(float))
    if data.target:
        features |= _behaviour_features(data)
    if data.shown:
        features |= _click_features(ItemClicks.from_pairs(data.shown, data.items.ids))
    return features


def _attribute_counts(data: Dataset) -> list[Doubles]:
    """Returns the rated items' recent and lasting counts, which their attributes' trends sum."""
    if "days" not in data.histories.columns:
        return [data.item_counts.astype(float)] * 2
    return [data.activity().decayed(days) for days in _ATTRIBUTE_HALF_LIVES]


def latest_time(features: pa.RecordBatch, data: Dataset) -> int:
    """Returns a time just after the latest rating of `data`, in microseconds since 1970."""
    return data.end - int(pc.min(features[_SINCE_LAST_RATING]).as_py() * DAY) + _ROUNDING


def _hashes(ids: pa.Array, categories: pa.Array | None) -> list[Doubles]:
    """Of each item's id and first category. Unlike indices, they are the same at every cut-off."""
    firsts = (
        pc.binary_join(pc.list_slice(categories, 0, 1), "")
        if categories
        else pa.repeat("", len(ids))
    )
    texts = (each.fill_null("").to_numpy(zero_copy_only=False) for each in (ids, firsts))
    return [np.floor(bounds.unit_hashes(each) * 2**24) for each in texts]  # exact as float32


def _activity_features(activity: Activity, counts: Doubles) -> dict[str, Doubles]:
    features: dict[str, Any] = {
        ITEM_AGE: activity.oldest,
        _SINCE_LAST_RATING: activity.newest,
    }
    every = [*map(activity.decayed, HALF_LIVES), counts]
    for days, (decayed, slower) in zip(HALF_LIVES, pairwise(every), strict=True):
        time = f"{days:g}-day" if days >= 1 else f"{24 * days:g}-hour"
        features[f"item's share at a {time} half-life"] = decayed / (decayed.sum() + 1e-9)
        features[f"item's trend at a {time} half-life"] = decayed / (slower + 0.1)
    return features


def _behaviour_features(data: Dataset) -> dict[str, Doubles]:
    batches = data.histories.select("items", "behaviours").partitions()
    count = partial(behaviour_features.counts, data.items.size, len(data.behaviours), data.target)
    users, converted = batches.map_partitions(count).reduce(add, np.zeros(1))
    features = {}
    for number, name in enumerate(map(behaviour_features.in_feature, data.behaviours)):
        features[f"item's share of {name}"] = users[number] / max(users[number].sum(), 1)
        features[f"item's rate of {name}"] = _smoothed(users[number], data.item_counts)
        if not data.target >> number & 1:
            features[f"item's conversion from {name}"] = _smoothed(converted[number], users[number])
    return features


def _click_features(found: ItemClicks) -> dict[str, Doubles]:
    return {
        "item's click-through": np.divide(*found.posterior(_PRIOR_SUCCESSES)),
        "item's share of exposure": found.exposure / max(found.exposure.sum(), 1),
    }


def _smoothed(successes: Doubles, trials: Doubles | Longs) -> Doubles:
    """Returns each item's rate over that of all items, towards which one with few trials leans."""
    expected = trials * successes.sum() / max(trials.sum(), 1)
    return (successes + _PRIOR_SUCCESSES) / (expected + _PRIOR_SUCCESSES)
