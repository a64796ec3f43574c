"""Describes each candidate to the ranker. Training, serving and `explain` all use this.

No value is missing or infinite. docs/reference/ranker.md lists the features.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.histories import NEVER, History
from recsys_spark.dataset.shown import Shown
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Lookup, Ragged, row_ids
from recsys_spark.kernels.objective import Csr
from recsys_spark.recommend.groups.progress import read_progress
from recsys_spark.two_stage import behaviour_features, content_features, novelty_features
from recsys_spark.two_stage.retrieval import Candidates, Retrieved

# Hashes, which only `wide_deep` reads. The first two are columns of the item features.
IDS = (
    "item's id",
    "item's category",
    "id of the user's last item",
    "category of the user's last item",
)

_PRIOR_EXPOSURE = 10

# By name. A feature is computed only if it is called for.
Features = dict[str, Callable[[], Floats]]


class Context(NamedTuple):
    """What features need besides the candidates."""

    items: pa.RecordBatch  # from `item_features`, with a row for each item index
    co_rated: NDArray[np.bool_]  # as `UserBatch.from_table` takes it
    neutral: float
    last_day: int
    behaviours: tuple[str, ...]  # those that have features, which takes a target
    vectors: Csr | None = None  # of the items' content, if there is a catalogue
    has_series: bool = False


def rank_feature(label: str) -> str:
    return f"{label}: reciprocal rank"


def source_label(feature: str) -> str | None:
    """The label of the source that a feature comes from, if it comes from one."""
    return feature.partition(": ")[0] if ": " in feature else None


def build_features(candidates: Candidates, context: Context) -> Features:
    items, history = candidates.items, candidates.history
    features: Features = {}
    for label, source in candidates.sources.items():
        features |= _source_features(label, source, items)
    rows = items.items.astype(np.intp)  # or NumPy would convert them for each feature
    others = "index", *content_features.input_columns(context.items.schema.names)
    for name in context.items.schema.names:
        if name not in others:
            features[name] = partial(context.items[name].to_numpy().take, rows)
    for name, values in _user_features(history, context).items():
        features[name] = partial(values.astype(np.float32).repeat, np.diff(items.indptr))
    for name, of_item in zip(IDS[2:], IDS, strict=False):
        features[name] = partial(_last_item_feature, of_item, history, items, context)
    own = Lookup(Ragged(history.indptr, history.items), items)
    features |= _pair_features(history, own, context)
    features |= novelty_features.build_features(history, items, context.items, context.last_day)
    features |= behaviour_features.build_features(candidates, own, context.behaviours)
    if shown := Shown.from_batch(candidates.users.table):
        features |= _impression_features(shown, items)
    if context.has_series:
        features |= _progress_features(candidates.users.table, items)
    if context.vectors is not None or len(others) > 1:
        features |= content_features.pair_features(
            history.liked(context.neutral), items, context.items, context.vectors, context.last_day
        )
    return features


def _source_features(label: str, found: Retrieved, items: Ragged) -> Features:
    @cache
    def scores() -> Floats:
        """Also of the candidates that other sources found."""
        return np.nan_to_num(found.source.scorer.predict(found.embeddings, items), copy=False)

    def relative() -> Floats:
        indptr, _, listed = found.lists
        best = np.where(np.diff(indptr) > 0, np.append(listed, np.float32(0))[indptr[:-1]], 0)
        divisors = np.where(best > 1e-30, best, np.inf).astype(np.float32)
        return (scores() / divisors.repeat(np.diff(items.indptr))).astype(np.float32, copy=False)

    return {
        rank_feature(label): lambda: found.reciprocal_ranks,
        f"{label}: score": scores,
        f"{label}: score over the user's best": relative,
    }


def _user_features(history: History, context: Context) -> dict[str, NDArray[Any]]:
    counts = np.diff(history.indptr)
    if history.days is None:
        return {"user's ratings": counts}
    ages, owners = history.ages(context.last_day), history.owners()
    return {
        "user's ratings": counts,
        "user's recent ratings": np.bincount(owners, np.exp2(-ages / 7), len(counts)),
        "days since the user's last rating": history.latest_ages(context.last_day),
    }


def _last_item_feature(name: str, history: History, items: Ragged, context: Context) -> Floats:
    """That feature of the item that the user rated last. Without times it is 0."""
    if history.days is None:
        return np.zeros(len(items.items), np.float32)
    last = history.items[history.indptr[1:][row_ids(items)] - 1]
    return context.items[name].to_numpy()[last]


def _pair_features(history: History, own: Lookup, context: Context) -> Features:
    """The user's own rating of a candidate, which matters when seen items may be listed."""
    features: Features = {"own rating": partial(own.values, history.ratings - context.neutral, 0)}
    if history.days is not None:
        ages = history.ages(context.last_day)
        features["days since the own rating"] = partial(own.values, ages, NEVER)
    return features


def _progress_features(users: pa.RecordBatch, items: Ragged) -> Features:
    """Where the user stands in a series that they have begun."""
    groups, own = read_progress(users)
    found = Lookup(groups, items).values
    return {
        "episodes before the user's next": partial(found, own["place"], -1),
        "episodes that the user watched": partial(found, own["viewings"], 0),
        "share watched of the next episode": partial(found, own["share"], -1),
        "days since the next episode's release": partial(found, own["age"], NEVER),
    }


def _impression_features(shown: Shown, items: Ragged) -> Features:
    own, owners, users = Lookup(shown.items, items), row_ids(shown.items), len(items.indptr) - 1
    exposure, clicks = (np.bincount(owners, each, users) for each in shown[1:])
    rates = (clicks / (exposure + _PRIOR_EXPOSURE)).astype(np.float32)
    return {
        "own exposure": partial(own.values, shown.exposure, 0),
        "own clicks": partial(own.values, shown.clicks, 0),
        "user's click-through": partial(rates.repeat, np.diff(items.indptr)),
    }
