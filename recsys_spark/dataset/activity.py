"""When each item was liked: counts of its users that decay with age, summed in one pass."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.histories import TIMES, History
from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs

HALF_LIVES = (0.125, 0.5, 1.0, 3.0, 7.0, 30.0)  # in days

_WEEK = 7
_OLDEST = 36_500


class Activity(NamedTuple):
    """A user counts once for an item, at the time of their last event. Ages are in days."""

    half_lives: tuple[float, ...]
    sums: Doubles  # by half-life, then before the last week or in it, then by item
    in_last_week: Ints  # by item
    oldest: Floats  # the age of each item's oldest rating
    newest: Floats
    by_age: Longs  # the number of all items' ratings at each age in whole days

    @classmethod
    def from_histories(
        cls,
        histories: Table,
        items: int,
        neutral: float,
        last_day: int,
        half_lives: tuple[float, ...] = HALF_LIVES,
    ) -> Activity:
        times = (name for name in TIMES if name in histories.columns)
        batches = histories.select("items", "ratings", *times).partitions()
        count = partial(_count, items, neutral, last_day, half_lives)
        return batches.map_partitions(count).reduce(cls.plus, _nothing(items, half_lives))

    def plus(self, other: Activity) -> Activity:
        return Activity(
            self.half_lives,
            self.sums + other.sums,
            self.in_last_week + other.in_last_week,
            np.maximum(self.oldest, other.oldest),
            np.minimum(self.newest, other.newest),
            self.by_age + other.by_age,
        )

    def decayed(self, half_life: float) -> Doubles:
        """Returns each item's decayed count."""
        earlier, recent = self.sums[self.half_lives.index(half_life)]
        return earlier * np.exp2(-_WEEK / half_life) + recent

    def decayed_a_week_ago(self, half_life: float) -> Doubles:
        return self.sums[self.half_lives.index(half_life), 0]


def _nothing(items: int, half_lives: tuple[float, ...]) -> Activity:
    return Activity(
        half_lives,
        np.zeros((len(half_lives), 2, items)),
        np.zeros(items, np.int32),
        np.zeros(items, np.float32),
        np.full(items, np.inf, np.float32),
        np.zeros(_OLDEST + 1, np.int64),
    )


def _count(
    items: int,
    neutral: float,
    last_day: int,
    half_lives: tuple[float, ...],
    _: int,
    batches: Iterable[pa.RecordBatch],
) -> list[Activity]:
    """A task adds to one set of arrays, since a batch may be far smaller than the catalogue."""
    found = _nothing(items, half_lives)
    for history in map(History.from_batch, batches):
        ages = history.ages(last_day)
        np.maximum.at(found.oldest, history.items, ages)
        np.minimum.at(found.newest, history.items, ages)
        np.add.at(found.by_age, np.minimum(ages, _OLDEST).astype(np.intp), 1)
        is_liked = history.ratings > neutral
        liked, ages = history.items[is_liked], ages[is_liked].astype(np.float64)
        is_recent = ages < _WEEK
        np.add.at(found.in_last_week, liked[is_recent], np.int32(1))
        places, ages = liked + items * is_recent, ages - _WEEK * ~is_recent
        for sums, half_life in zip(found.sums, half_lives, strict=True):
            np.add.at(sums.reshape(-1), places, np.exp2(np.maximum(ages / -half_life, -100)))
    return [found]
