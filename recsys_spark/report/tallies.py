"""Counts rating values and history lengths on executors, for the report's histograms."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.histories import unpack
from recsys_spark.kernels.arrays import Longs


def doublings(sizes: NDArray[np.integer]) -> tuple[NDArray[np.floating], Longs]:
    """Bins the positive sizes by powers of two. Returns each bin's start and its count."""
    counts = np.bincount(np.log2(sizes[sizes > 0]).astype(int))
    return 2.0 ** np.arange(len(counts)), counts


def tally(histories: pa.RecordBatch) -> Counter[tuple[str, float]]:
    """Counts ratings under ("rating", value), and users under ("activity", a bin's start)."""
    starts, ratings = unpack(histories, "ratings")
    # A float32's top 16 bits keep two or three digits, which bounds the number of distinct values.
    counts = np.bincount(ratings.view(np.uint32) >> 16)
    halves = np.flatnonzero(counts).astype(np.uint32)
    found = {
        "rating": ((halves << 16).view(np.float32), counts[halves]),
        "activity": doublings(np.diff(starts)),
    }
    counted = Counter[tuple[str, float]]()
    for name, (values, sizes) in found.items():
        for value, size in zip(values.tolist(), sizes.tolist(), strict=True):
            counted[name, value] += size
    return counted
