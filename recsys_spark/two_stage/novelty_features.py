"""Features that compare a candidate with how popular and how new the user's own items were."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.histories import History
from recsys_spark.kernels.arrays import Bools, Floats
from recsys_spark.kernels.lists import Ragged

SHARE_OF_RATINGS, ITEM_AGE = "item's share of ratings", "item's age in days"

_EARLY_DAYS = 2  # after an item's first rating
_HALF_LIFE = 14  # of a rating, in days before the user's last one
_LEAST_SHARE = 1e-12  # an item without a rating has a share of 0


def build_features(
    history: History, wanted: Ragged, items: pa.RecordBatch, last_day: int
) -> dict[str, Callable[[], Floats]]:
    """`items` has the item features."""

    def for_candidates(by_user: Floats) -> Floats:
        return by_user.repeat(np.diff(wanted.indptr))

    def popularity(indices: History | Ragged) -> Floats:
        return np.log(items[SHARE_OF_RATINGS].to_numpy()[indices.items] + np.float32(_LEAST_SHARE))

    weights = cache(lambda: _recency_weights(history, last_day))
    usual = cache(lambda: for_candidates(_sums(history, weights() * popularity(history))))
    features: dict[str, Callable[[], Floats]] = {
        "user's usual popularity": usual,
        "item's popularity against the user's usual": lambda: popularity(wanted) - usual(),
    }
    if history.days is None:
        return features
    ages = items[ITEM_AGE].to_numpy()
    return features | {
        "user's share of early ratings": lambda: for_candidates(
            _sums(history, weights() * is_early(history, ages, last_day))
        ),
        "item's age at the user's last rating": lambda: (
            ages[wanted.items] - for_candidates(history.latest_ages(last_day))
        ),
    }


def is_early(history: History, item_ages: Floats, last_day: int) -> Bools:
    """Whether each rating came within a few days of its item's first."""
    return item_ages[history.items] - history.ages(last_day) < _EARLY_DAYS


def _recency_weights(history: History, last_day: int) -> Floats:
    """Each user's sum to 1. Without times, all their ratings weigh alike."""
    weights = np.ones(len(history.items), np.float32)
    if history.days is not None:
        weights = decayed(history.days_before_latest(last_day), _HALF_LIFE)
    return weights / _sums(history, weights).repeat(np.diff(history.indptr))


def decayed(days: Floats, half_life: float) -> Floats:
    """The weight of something so many days old. It never reaches 0."""
    return np.exp2(np.maximum(-days / np.float32(half_life), -30))


def _sums(history: History, values: Floats) -> Floats:
    return np.bincount(history.owners(), values, len(history.indptr) - 1).astype(np.float32)
