"""The per-row normal equations, and the compiled helpers that all ALS solvers share.

A row is a user or an item. Each of its ratings refers to a source vector y on the fixed side, and
gives a weight w and a target t. The row's vector x solves

    (diag(base) + ridge I + sum w y y') x = sum t y

`base` is Y'Y for implicit feedback and zero for explicit. It is diagonal because `FixedFactors`
rotates all vectors into the eigenbasis of Y'Y first.

Ratings are taken four at a time, so that each load and store of a sum serves four of them.
`load_row` pads a row to a multiple of four with ratings of zero weight.
"""

from typing import Any

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs, aligned_zeros
from recsys_spark.kernels.compiling import Out, helper
from recsys_spark.kernels.simd import LANES, fma, load, multiply, prefetch, splat, store, total

# How a rating gives w and t. A WEIGHTED rating is t itself, and its w is passed separately.
IMPLICIT, EXPLICIT, WEIGHTED = range(3)

AHEAD = 8  # how many ratings ahead source vectors are prefetched

# The arguments that all solvers take. A chunk of rows is its indptr, columns, ratings, given
# weights (which only WEIGHTED ratings use) and ridges.
Chunk = tuple[Longs, Ints, Floats, Floats, Floats]
# The fixed side is the `rotated`, `base` and `guide` of a `FixedFactors`.
FixedSide = tuple[Floats, Floats, Floats]
# A row's buffer has each rating's offset in the flat source vectors, its weight and its target.
RowBuffer = tuple[Out[Longs], Out[Floats], Out[Floats]]
Scratch = tuple[RowBuffer, Out[Floats]]


def scratch(ratings: int, width: int) -> Scratch:
    """Allocates a buffer for a row of that many ratings, and a square matrix with three vectors."""
    size = ratings + 4 + AHEAD
    row = np.zeros(size, np.int64), np.zeros(size, np.float32), np.zeros(size, np.float32)
    return row, aligned_zeros(width + 3, width).reshape(-1)


@helper
def load_row(
    entries: Any, kind: int, start: int, stop: int, width: int, alpha: float, row: Any
) -> tuple[float, float]:
    """Fill the buffer `row`. Returns the sum of its positive weights, and its loss at x = 0.

    For WEIGHTED ratings that loss is left to the caller, and 0 is returned.
    """
    columns, ratings, given = entries
    offsets, weights, targets = row
    weight_sum, loss = 0.0, 0.0
    for at in range(stop - start):
        rating = ratings[start + at]
        offsets[at] = columns[start + at] * width
        if kind == WEIGHTED:
            weights[at], targets[at] = given[start + at], rating
        elif kind == EXPLICIT:
            weights[at], targets[at] = 1.0, rating
            loss += np.float64(rating) * rating
        else:
            weights[at] = alpha * abs(rating)
            targets[at] = 1.0 + weights[at] if rating > 0 else 0.0
            loss += targets[at]
        weight_sum += max(weights[at], 0)
    for at in range(stop - start, stop - start + 4):
        offsets[at], weights[at], targets[at] = 0, 0.0, 0.0
    return weight_sum, loss


@helper
def dot4(sources: Floats, at: Any, vector: Floats, start: int, width: int) -> Any:
    """Return the dot products of a vector with the four source vectors at the offsets `at`."""
    a = b = c = d = splat(0.0)
    for lane in range(0, width, LANES):
        part = load(vector, start + lane)
        a = fma(load(sources, at[0] + lane), part, a)
        b = fma(load(sources, at[1] + lane), part, b)
        c = fma(load(sources, at[2] + lane), part, c)
        d = fma(load(sources, at[3] + lane), part, d)
    return total(a), total(b), total(c), total(d)


@helper
def add4(
    sources: Floats, at: Any, scales: Any, into: Floats, start: int, first: int, width: int
) -> None:
    """Add four scaled source vectors, from dimension `first` on, to the vector at `start`."""
    a, b, c, d = splat(scales[0]), splat(scales[1]), splat(scales[2]), splat(scales[3])
    for lane in range(first, width, LANES):
        left = fma(a, load(sources, at[0] + lane), load(into, start + lane))
        right = multiply(b, load(sources, at[1] + lane))
        left = fma(c, load(sources, at[2] + lane), left)
        right = fma(d, load(sources, at[3] + lane), right)
        store(into, start + lane, fma(splat(1.0), left, right))


@helper
def four(array: Any, at: int) -> Any:
    u = np.uint64  # unsigned indices spare numba its check for negative ones
    return array[u(at)], array[u(at + 1)], array[u(at + 2)], array[u(at + 3)]


@helper
def fetch_ahead(sources: Floats, offsets: Longs, at: int, width: int) -> None:
    soon = four(offsets, at + AHEAD)
    for lane in range(0, width, LANES):
        prefetch(sources, soon[0] + lane)
        prefetch(sources, soon[1] + lane)
        prefetch(sources, soon[2] + lane)
        prefetch(sources, soon[3] + lane)


@helper
def add_scaled(
    scale: Any, array: Floats, source: int, into: Floats, start: int, width: int
) -> None:
    scales = splat(scale)
    for lane in range(0, width, LANES):
        store(into, start + lane, fma(scales, load(array, source + lane), load(into, start + lane)))


@helper
def clear(array: Floats, start: int, size: int) -> None:
    for lane in range(0, size, LANES):
        store(array, start + lane, splat(0.0))
