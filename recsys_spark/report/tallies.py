"""The executors' half of the report: how often each rating and each history length occurs."""

from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.encoding.histories import unpack

SCHEMA = "of string, value double, count long"


def doublings(sizes: Any) -> tuple[Any, Any]:
    """Powers of two, and how many of the positive sizes are from each up to the next."""
    counts = np.bincount(np.log2(sizes[sizes > 0]).astype(int))
    return 2.0 ** np.arange(len(counts)), counts


def tally(histories: Any) -> list[Any]:
    starts, ratings = unpack(histories, "ratings")
    # A float's upper half keeps two or three digits, which bounds the number of values.
    counts = np.bincount(ratings.view(np.uint32) >> 16)
    halves = np.flatnonzero(counts).astype(np.uint32)
    found = {
        "rating": ((halves << 16).view(np.float32).astype(float), counts[halves]),
        "activity": doublings(np.diff(starts)),
    }
    return [
        pa.record_batch({"of": pa.repeat(name, len(values)), "value": values, "count": sizes})
        for name, (values, sizes) in found.items()
    ]
