"""The exact ALS solver: builds each row's normal equations (see `rows`) and factorises them."""

from typing import Any

import numpy as np

from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.compiling import Out, helper, kernel
from recsys_spark.kernels.rows import (
    Chunk,
    FixedSide,
    Scratch,
    add4,
    add_scaled,
    clear,
    fetch_ahead,
    four,
    load_row,
)
from recsys_spark.kernels.simd import LANES, dot

SINGULAR = 1e-6  # a pivot this small relative to its diagonal entry is float32 rounding


@helper
def add_outer4(vectors: Floats, at: Any, w: Any, matrix: Floats, first: int, width: int) -> None:
    """Add four weighted outer products to the upper triangle, from row `first` down."""
    for j in range(first, width):
        scales = (
            w[0] * vectors[np.uint64(at[0] + j)],
            w[1] * vectors[np.uint64(at[1] + j)],
            w[2] * vectors[np.uint64(at[2] + j)],
            w[3] * vectors[np.uint64(at[3] + j)],
        )
        add4(vectors, at, scales, matrix, j * width, j & -LANES, width)


@helper
def sum_equations(sources: Floats, row: Any, count: int, work: Floats, width: int) -> None:
    """Write the upper triangle of sum w y y' to `work`, followed by sum t y."""
    offsets, weights, targets = row
    clear(work, 0, width * (width + 1))
    for at in range(0, count, 4):
        fetch_ahead(sources, offsets, at, width)
        add4(sources, four(offsets, at), four(targets, at), work, width * width, 0, width)
        add_outer4(sources, four(offsets, at), four(weights, at), work, 0, width)


@helper
def eliminate(work: Floats, x: Floats, at: int, width: int) -> float:
    """Solve by Cholesky without square roots (U'DU). Returns b'x.

    `work` holds the matrix, then b, then a copy of the matrix's diagonal, which is overwritten.
    A direction in which the matrix is singular gets zero.
    """
    b, factors, solved = width * width, width * (width + 1), width * (width + 2)
    for panel in range(0, width, 4):
        for j in range(panel, panel + 4):
            pivot = work[j * width + j]
            factor = np.float32(-1.0 / pivot if pivot > SINGULAR * work[factors + j] else 0.0)
            work[factors + j], work[solved + j] = factor, work[b + j]
            add_scaled(factor * work[b + j], work, j * width, work, b, width)
            for below in range(j + 1, panel + 4):
                add_scaled(
                    factor * work[j * width + below], work, j * width, work, below * width, width
                )
        top = panel * width
        where = top, top + width, top + 2 * width, top + 3 * width
        add_outer4(work, where, four(work, factors + panel), work, panel + 4, width)
    clear(x, at, width)
    gain = 0.0
    for j in range(width - 1, -1, -1):
        x[at + j] = work[factors + j] * (dot(work, j * width, x, at, width) - work[solved + j])
        gain -= np.float64(work[solved + j]) * work[solved + j] * work[factors + j]
    return gain


@kernel
def solve(
    chunk: Chunk, kind: int, alpha: float, fixed: FixedSide, x: Out[Floats], space: Scratch
) -> float:
    """Set each row's vector in `x` to the exact solution. Returns the rows' loss."""
    indptr, columns, ratings, given, ridges = chunk
    sources, base, _ = fixed
    row, work = space
    width = len(base)
    loss = 0.0
    for index in range(len(ridges)):
        start, stop = indptr[index], indptr[index + 1]
        _, loss_at_zero = load_row((columns, ratings, given), kind, start, stop, width, alpha, row)
        sum_equations(sources, row, stop - start, work, width)
        for j in range(width):
            work[j * width + j] += base[j] + ridges[index]
            work[width * (width + 1) + j] = work[j * width + j]
        loss += loss_at_zero - eliminate(work, x, index * width, width)
    return loss
