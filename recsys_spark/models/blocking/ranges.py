"""Cuts one side's indices into blocks of equal work."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Longs

MAX_BLOCK_RATINGS = 20_000_000  # a block is one byte array in the JVM

_ROW_WORK = 16  # a row costs as much as this many more ratings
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

    def block_of(self, indices: Any) -> Any:
        return np.searchsorted(self.bounds, indices, side="right") - 1

    def split(self, ascending: Any) -> list[tuple[int, slice]]:
        """Each block that has some of these indices, and which they are."""
        cuts = np.searchsorted(ascending, self.bounds)
        return [(int(b), slice(cuts[b], cuts[b + 1])) for b in np.flatnonzero(np.diff(cuts))]


def balanced_bounds(rows: DataFrame, size: int, blocks: int) -> Longs:
    """`rows` has index and ratings. Collects a bounded histogram, not a count for each row."""
    step = -(-size // max(2048, _BUCKETS_PER_BLOCK * blocks))
    work = np.zeros(-(-size // step))
    buckets = rows.groupBy(F.expr(f"index div {step}")).agg(F.sum(F.col("ratings") + _ROW_WORK))
    for bucket, total in buckets.collect():
        work[bucket] = total
    middles = np.cumsum(work) - work / 2
    cuts = np.searchsorted(middles, np.arange(1, blocks) * work.sum() / blocks) * step
    return np.unique(np.concatenate([[0, size], np.minimum(cuts, size)]))  # no block is empty
