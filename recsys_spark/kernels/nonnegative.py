"""The nonnegative ALS solver: coordinate descent on the equations in `rows`, with lower bounds.

The bounds would not survive a rotation, so here `base` is the whole matrix Y'Y, not a diagonal.
"""

import numpy as np

from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.cholesky import sum_equations
from recsys_spark.kernels.compiling import Out, helper, kernel
from recsys_spark.kernels.rows import Chunk, FixedSide, Scratch, add_scaled, clear, load_row
from recsys_spark.kernels.simd import dot

MOST_SWEEPS = 2000
CONVERGED = 1e-12  # a sweep's gain this small relative to b'x is float32 rounding


@helper
def descend(work: Floats, bounds: Floats, x: Floats, at: int) -> float:
    """Run coordinate descent, which never raises the loss. Returns it minus the loss at zero.

    `work` holds the matrix, then b, then room for the residual b - Ax.
    """
    width = len(bounds)
    b, residual = width * width, width * (width + 1)
    for j in range(width):
        work[residual + j] = work[b + j] - dot(work, j * width, x, at, width)
    for _ in range(MOST_SWEEPS):
        gain = 0.0
        for j in range(width):
            pivot = work[j * width + j]
            best = max(x[at + j] + work[residual + j] / pivot, bounds[j]) if pivot > 0 else 0.0
            step = np.float32(best - x[at + j])
            if step:
                x[at + j] = best
                add_scaled(-step, work, j * width, work, residual, width)
                gain += pivot * step * step
        if gain <= CONVERGED * abs(dot(work, b, x, at, width)):
            break
    return -np.float64(dot(work, b, x, at, width)) - dot(work, residual, x, at, width)


@kernel
def solve(
    chunk: Chunk, kind: int, alpha: float, fixed: FixedSide, x: Out[Floats], space: Scratch
) -> float:
    """Move each row's vector in `x` to the solution. Returns the rows' loss."""
    indptr, columns, ratings, given, ridges = chunk
    sources, base, bounds = fixed
    row, work = space
    width, loss = len(bounds), 0.0
    for index in range(len(ridges)):
        start, stop = indptr[index], indptr[index + 1]
        loss += load_row((columns, ratings, given), kind, start, stop, width, alpha, row)[1]
        sum_equations(sources, row, stop - start, work, width)
        for j in range(width):
            work[j * width + j] += ridges[index]
            for below in range(j + 1, width):
                work[below * width + j] = work[j * width + below]
        add_scaled(1.0, base, 0, work, 0, width * width)
        if not dot(work, width * width, work, width * width, width):
            clear(x, index * width, width)
        loss += descend(work, bounds, x, index * width)
    return loss
