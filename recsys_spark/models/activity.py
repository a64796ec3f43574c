"""When each item was liked: counts of its users that decay with age, summed in one pass."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import History
from recsys_spark.kernels.arrays import Doubles

HALF_LIVES = (1.0, 3.0, 7.0, 30.0)

_WEEK = 7


class Activity(NamedTuple):
    """Each array has a column for each item. A user counts once, on the day of their last event."""

    decayed: Doubles  # a row for each half-life
    decayed_a_week_ago: Doubles  # the same, as it stood then
    in_last_week: Doubles
    oldest: Doubles  # the age of the item's oldest rating, in days
    newest: Doubles

    @classmethod
    def from_dataset(cls, data: Dataset, half_lives: tuple[float, ...] = HALF_LIVES) -> Activity:
        batches = data.histories.select("items", "ratings", "days").partitions()
        count = partial(_count, data.items.size, data.neutral, data.last_day, half_lives)
        zero = np.zeros(1)
        none = cls(zero, zero, zero, zero, zero + np.inf)
        return batches.map(count).reduce(cls.plus, none)

    def plus(self, other: Activity) -> Activity:
        return Activity(
            self.decayed + other.decayed,
            self.decayed_a_week_ago + other.decayed_a_week_ago,
            self.in_last_week + other.in_last_week,
            np.maximum(self.oldest, other.oldest),
            np.minimum(self.newest, other.newest),
        )


def _count(
    size: int, neutral: float, last_day: int, half_lives: tuple[float, ...], users: pa.RecordBatch
) -> Activity:
    history = History.from_batch(users)
    assert history.days is not None
    items, ages = history.items, (last_day - history.days).astype(np.float64)
    is_liked = history.ratings > neutral

    def decayed(days_ago: int) -> Doubles:
        counted = is_liked & (ages >= days_ago)
        own, then = items[counted], ages[counted] - days_ago
        return np.array([np.bincount(own, np.exp2(-then / each), size) for each in half_lives])

    oldest, newest = np.zeros(size), np.full(size, np.inf)
    np.maximum.at(oldest, items, ages)
    np.minimum.at(newest, items, ages)
    in_last_week = np.bincount(items[is_liked & (ages < _WEEK)], minlength=size)
    return Activity(decayed(0), decayed(_WEEK), in_last_week.astype(np.float64), oldest, newest)
