"""Partitions user or item indices into contiguous blocks of about equal work."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Ints, Longs

MAX_BLOCK_RATINGS = 20_000_000  # a block is one byte array in the JVM

_ROW_WORK = 16  # the fixed cost of a row, measured in ratings
_BUCKETS_PER_BLOCK = 32


@dataclass(frozen=True)
class Ranges:
    """Block b holds the indices from `bounds[b]` up to `bounds[b + 1]`."""

    bounds: Longs

    @property
    def blocks(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def block_of(self, indices: Ints) -> Longs:
        return np.searchsorted(self.bounds, indices, side="right") - 1

    def split(self, ascending: Ints) -> list[tuple[int, slice]]:
        """Returns (block, slice of `ascending`) for each block that has some of these indices."""
        cuts = np.searchsorted(ascending, self.bounds)
        return [(int(b), slice(cuts[b], cuts[b + 1])) for b in np.flatnonzero(np.diff(cuts))]


def balanced_bounds(rows: DataFrame, size: int, blocks: int) -> Longs:
    """Returns the bounds of at most `blocks` blocks of about equal work, over `size` indices.

    `rows` has the columns index and ratings (a count). The driver collects a histogram of bounded
    size, not a count for each row.
    """
    step = -(-size // max(2048, _BUCKETS_PER_BLOCK * blocks))
    work = np.zeros(-(-size // step))
    buckets = rows.groupBy(F.expr(f"index div {step}")).agg(F.sum(F.col("ratings") + _ROW_WORK))
    for bucket, total in buckets.collect():
        work[bucket] = total
    middles = np.cumsum(work) - work / 2
    cuts = np.searchsorted(middles, np.arange(1, blocks) * work.sum() / blocks) * step
    return np.unique(np.concatenate([[0, size], np.minimum(cuts, size)]))  # no block is empty
