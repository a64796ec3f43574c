"""A min-heap of each row's K best entries so far.

An entry is one int64, the score in its upper half and the inverted index in its lower, so that a
single comparison orders by score and gives ties to the lower index.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.compiling import helper
from recsys_spark.kernels.lists import Lists
from recsys_spark.kernels.simd import operation

EMPTY = np.iinfo(np.int64).min
_LOW_31_BITS = 0x7FFFFFFF


def empty_heaps(rows: int, k: int) -> Longs:
    return np.full((rows, k), EMPTY)


def to_lists(heaps: Longs) -> Lists:
    """Sorts the heaps in place, and returns their entries as lists, best first."""
    heaps.sort(axis=1)
    filled = heaps[:, ::-1] != EMPTY
    entries = heaps[:, ::-1][filled]
    scores = _sortable.py_func((entries >> 32).astype(np.int32)).view(np.float32)
    indptr = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
    return Lists(indptr, _LOW_31_BITS - entries.astype(np.int32), scores)


@helper
def push(heap: Longs, score: Any, index: int) -> None:
    """Replace the heap's least entry with this one, if this one is greater."""
    entry = (np.int64(_sortable(_bits(score))) << 32) | (_LOW_31_BITS - index)
    if entry <= heap[0]:
        return
    parent, child, last = np.uint64(0), np.uint64(1), np.uint64(len(heap) - 1)
    one = np.uint64(1)  # unsigned indices spare numba its check for negative ones
    while child <= last:
        right = min(child + one, last)
        child += np.uint64(heap[right] < heap[child])
        if heap[child] >= entry:
            break
        heap[parent] = heap[child]
        parent, child = child, child + child + one
    heap[parent] = entry


@helper
def least_score(heap: Longs) -> Any:
    return _from_bits(_sortable(heap[0] >> 32))


@helper
def _sortable(bits: Any) -> Any:
    """Turn a float's bits into an integer that sorts as the float does, or back."""
    return bits ^ ((bits >> 31) & _LOW_31_BITS)


@operation(types.int32(types.float32))
def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.IntType(32))


@operation(types.float32(types.int32))
def _from_bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.FloatType())
