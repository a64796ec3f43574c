"""Sets the bounds on influence from the users' statistics, and samples users who exceed them.

A block's column `rating` is NaN for a pair that was seen but not rated. A rating's size is its
distance from the neutral rating, as in `kernels.bounds`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.engine.base import Partitions
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.kernels.bounds import Bounds, Histogram, rating_sizes, unit_hashes

_BINS_PER_DOUBLING = 16


class _UserTotals(NamedTuple):
    ratings: Doubles  # their number
    strength: Doubles  # the sum of their sizes, excluding the largest
    largest: Doubles


def fit_bounds(blocks: Partitions[UserRows], neutral: float, stars: bool) -> Bounds:
    """The driver collects a value for each histogram bin, a few thousand at most."""
    none = [Histogram(np.empty(0), np.empty(0))] * len(_UserTotals._fields)
    ratings, strength, largest = blocks.map(partial(_histograms, neutral)).reduce(_plus, none)
    return Bounds.from_histograms(ratings, strength, largest, stars)


def sampled(
    block: UserRows, item_ids: pa.Array, neutral: float, bounds: Bounds
) -> tuple[UserRows, int]:
    """Samples the ratings of users beyond the bounds, and also returns how many of them lost any.

    The ratings that are left out become seen but not rated.
    """
    if not len(rows := np.flatnonzero(not_drawn(block, item_ids, neutral, bounds))):
        return block, 0
    ratings = np.array(block.columns["rating"])
    left_out = rows[~np.isnan(ratings[rows])]
    ratings[left_out] = np.nan
    return block.with_columns(rating=ratings), len(np.unique(block.owners()[left_out]))


def not_drawn(
    block: UserRows, item_ids: pa.Array, neutral: float, bounds: Bounds
) -> NDArray[np.bool_]:
    """Whether each pair, rated or not, is outside the sample of a user beyond the bounds."""
    counts, strength, _ = _totals(block, neutral)
    shares, is_out = np.ones(len(counts)), np.zeros(block.size, bool)
    for user in np.flatnonzero((counts > bounds.most_ratings) | (strength > bounds.most_strength)):
        shares[user] = bounds.share_kept(counts[user], strength[user])
    if (shares < 1).any():
        shares_by_row = np.repeat(shares, np.diff(block.indptr))
        rows = np.flatnonzero(shares_by_row < 1)
        ids = item_ids.take(block.columns["item"][rows]).to_numpy(zero_copy_only=False)
        is_out[rows] = unit_hashes(ids) >= shares_by_row[rows]
    return is_out


def _totals(block: UserRows, neutral: float) -> _UserTotals:
    ratings, starts = block.columns["rating"], block.indptr[:-1]
    rated, sizes = ~np.isnan(ratings), rating_sizes(ratings, neutral)
    sizes[~rated] = 0
    largest = np.maximum.reduceat(sizes, starts)
    counts = np.diff(block.kept_indptr(rated)).astype(float)
    return _UserTotals(counts, np.add.reduceat(sizes, starts) - largest, largest)


def _histograms(neutral: float, block: UserRows) -> list[Histogram]:
    positive = (values[values > 0] for values in _totals(block, neutral))
    return [_binned(values, np.ones(len(values))) for values in positive]


def _plus(first: list[Histogram], second: list[Histogram]) -> list[Histogram]:
    return [
        _binned(np.append(a.values, b.values), np.append(a.users, b.users))
        for a, b in zip(first, second, strict=True)
    ]


def _binned(values: Doubles, users: Doubles) -> Histogram:
    order = np.argsort(-values)
    bins = np.floor(np.log2(values[order]) * _BINS_PER_DOUBLING)
    starts = np.flatnonzero(np.diff(bins, prepend=np.inf))
    return Histogram(values[order][starts], np.add.reduceat(users[order], starts))
