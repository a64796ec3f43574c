"""Partitions user or item indices into contiguous blocks of about equal work."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Doubles, Ints, Longs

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

    def find_blocks(self, indices: Ints) -> Longs:
        return np.searchsorted(self.bounds, indices, side="right") - 1

    def split(self, ascending: Ints) -> list[tuple[int, slice]]:
        """Returns (block, slice of `ascending`) for each block that has some of these indices."""
        cuts = np.searchsorted(ascending, self.bounds)
        return [(int(b), slice(cuts[b], cuts[b + 1])) for b in np.flatnonzero(np.diff(cuts))]


def balanced_bounds(counts: Longs | Table, size: int, blocks: int) -> Longs:
    """Returns the bounds of at most `blocks` blocks of about equal work, over `size` indices.

    `counts` has each index's number of ratings: as an array, or as a table of index and ratings.
    Of a table, the driver collects only a histogram of bounded size.
    """
    step = -(-size // max(2048, _BUCKETS_PER_BLOCK * blocks))
    work = np.zeros(-(-size // step))
    if isinstance(counts, Table):
        # The table is in the order of its indices, so each batch touches few buckets.
        for buckets, sums in counts.partitions().map(partial(_by_bucket, step)).collect():
            work[buckets] += sums
    else:
        np.add.at(work, np.arange(size) // step, counts + _ROW_WORK)
    middles = np.cumsum(work) - work / 2
    cuts = np.searchsorted(middles, np.arange(1, blocks) * work.sum() / blocks) * step
    return np.unique(np.concatenate([[0, size], np.minimum(cuts, size)]))  # no block is empty


def _by_bucket(step: int, counts: pa.RecordBatch) -> tuple[Ints, Doubles]:
    buckets, positions = np.unique(counts["index"].to_numpy() // step, return_inverse=True)
    return buckets, np.bincount(positions, counts["ratings"].to_numpy() + _ROW_WORK).astype(float)
