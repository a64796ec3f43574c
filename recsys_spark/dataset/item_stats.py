"""Each item's cap on the size of a rating, and the sums of its capped ratings.

Arrays have an entry for each position in the blocks' item ids.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.bounds import Bounds

# Recent popularity decays with this half-life. Every rating also keeps a small constant weight,
# which orders the items that have too few recent ratings.
_RECENT_HALF_LIFE_DAYS, _OLD_WEIGHT = 7, 0.01


class Extremes(NamedTuple):
    """Each item's number of ratings, and its two largest sizes, which are at least the usual."""

    ratings: Longs
    largest: Doubles
    second: Doubles  # the item's cap, so that no single rating stands above all the others

    @classmethod
    def from_block(cls, rated: UserRows, items: int, neutral: float, bounds: Bounds) -> "Extremes":
        sizes = np.abs(rated.columns["rating"].astype(np.float64) - neutral)
        large = np.flatnonzero(sizes > bounds.usual)
        owners, sizes = rated.columns["item"][large], np.minimum(sizes[large], bounds.largest)
        largest, second = np.full((2, items), bounds.usual)
        np.maximum.at(largest, owners, sizes)
        is_top = sizes == largest[owners]
        np.maximum.at(second, owners[~is_top], sizes[~is_top])
        is_tied = np.bincount(owners[is_top], minlength=items) > 1
        second[is_tied] = largest[is_tied]
        return cls(np.bincount(rated.columns["item"], minlength=items), largest, second)

    @classmethod
    def none(cls) -> "Extremes":
        """What `plus` starts from. Its arrays broadcast to any number of items."""
        return cls(np.zeros(1, np.int64), np.zeros(1), np.zeros(1))

    def plus(self, other: "Extremes") -> "Extremes":
        smaller = np.minimum(self.largest, other.largest)
        second = np.maximum(smaller, np.maximum(self.second, other.second))
        largest = np.maximum(self.largest, other.largest)
        return Extremes(self.ratings + other.ratings, largest, second)


def rating_sums(rated: UserRows, limits: Doubles, neutral: float, last_day: int) -> Doubles:
    """Returns the rows popularity, strength, recent and capped, which `stage.Dataset` defines."""
    items, given = rated.columns["item"], rated.columns["rating"].astype(np.float64) - neutral
    limit = limits[items]
    preferences = decayed = np.clip(given, -limit, limit)
    if "day" in rated.columns:
        ages = last_day - rated.columns["day"]
        decayed = preferences * (np.exp2(-ages / _RECENT_HALF_LIFE_DAYS) + _OLD_WEIGHT)
    terms = preferences, np.abs(preferences), decayed, given != preferences
    return np.array([np.bincount(items, each, len(limits)) for each in terms], np.float64)
