"""The approximate ALS solver: a few conjugate gradient steps from each row's previous vector.

`rows` defines the equations.
"""

from typing import Any

import numpy as np

from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.compiling import Out, helper, kernel
from recsys_spark.kernels.rows import (
    WEIGHTED,
    Chunk,
    FixedSide,
    Scratch,
    add4,
    add_scaled,
    clear,
    dot4,
    fetch_ahead,
    four,
    load_row,
)
from recsys_spark.kernels.simd import LANES, divide, dot, fma, load, multiply, splat, store

STEPS = 3
CACHED_FLOATS = 2**17  # source vectors smaller than this in total stay cached after one pass
CONVERGED = 1e-12  # a squared gradient this small relative to the first is float32 rounding


@helper
def sweep(sources: Floats, row: Any, count: int, share: Any, work: Floats, width: int) -> float:
    """Add sum (w y'v - share t) y to the second vector of `work`, where v is the first.

    Returns sum (w y'v - 2 share t) y'v: with `share` 1, the ratings' part of the loss at v.
    """
    offsets, weights, targets = row
    loss = 0.0
    for at in range(0, count, 4):
        if share or count * width > CACHED_FLOATS:
            fetch_ahead(sources, offsets, at, width)
        where, w, t = four(offsets, at), four(weights, at), four(targets, at)
        s = dot4(sources, where, work, 0, width)
        t = share * t[0], share * t[1], share * t[2], share * t[3]
        e = w[0] * s[0] - t[0], w[1] * s[1] - t[1], w[2] * s[2] - t[2], w[3] * s[3] - t[3]
        add4(sources, where, e, work, width, 0, width)
        loss += (e[0] - t[0]) * s[0] + (e[1] - t[1]) * s[1]
        loss += (e[2] - t[2]) * s[2] + (e[3] - t[3]) * s[3]
    return loss


@helper
def descend(
    sources: Floats, row: Any, count: int, work: Floats, x: Floats, at: int, width: int
) -> float:
    """Run preconditioned conjugate gradient on the vector at `x[at]`.

    Returns its loss minus the loss at zero. `work` holds six vectors, of which the caller sets the
    last two: the diagonal term of the matrix, and the preconditioner.
    """
    direction, product, gradient = 0, width, 2 * width
    scaled, diagonal, preconditioner = 3 * width, 4 * width, 5 * width
    # Step 0 multiplies by x itself, to find the gradient. Later steps multiply by a direction.
    for lane in range(0, width, LANES):
        store(work, direction + lane, load(x, at + lane))
    loss, size, first_size = 0.0, np.float32(0.0), np.float32(0.0)
    for step in range(STEPS + 1):
        for lane in range(0, width, LANES):
            store(work, product + lane, multiply(load(work, diagonal + lane), load(work, lane)))
        on_diagonal = dot(work, direction, work, product, width)
        curvature = on_diagonal + sweep(sources, row, count, np.float32(step == 0), work, width)
        if step == 0:
            loss, length = curvature, np.float32(1.0)
            clear(work, gradient, width)
        elif curvature > 0:
            length = np.float32(-size / curvature)
            loss += float(length * size)
            add_scaled(length, work, direction, x, at, width)
        else:
            break
        add_scaled(length, work, product, work, gradient, width)
        for lane in range(0, width, LANES):
            part = divide(load(work, gradient + lane), load(work, preconditioner + lane))
            store(work, scaled + lane, part)
        previous, size = size, dot(work, gradient, work, scaled, width)
        first_size = size if step == 0 else first_size
        if size <= CONVERGED * first_size:
            break
        keep = splat(size / previous if step else 0.0)
        for lane in range(0, width, LANES):
            store(work, lane, fma(keep, load(work, lane), load(work, scaled + lane)))
    return loss


@kernel
def solve(
    chunk: Chunk, kind: int, alpha: float, fixed: FixedSide, x: Out[Floats], space: Scratch
) -> float:
    """Improve each row's vector in `x` by a few steps. Returns the rows' loss."""
    indptr, columns, ratings, given, ridges = chunk
    sources, base, mean_square = fixed
    row, work = space
    width = len(base)
    loss = 0.0
    for index in range(len(ridges)):
        start, stop = indptr[index], indptr[index + 1]
        weight_sum, loss_at_zero = load_row(
            (columns, ratings, given), kind, start, stop, width, alpha, row
        )
        if loss_at_zero == 0 and kind != WEIGHTED:
            clear(x, index * width, width)
            continue
        for lane in range(0, width, LANES):
            diagonal = fma(splat(1.0), splat(ridges[index]), load(base, lane))
            store(work, 4 * width + lane, diagonal)
            # Precondition with the matrix that this row would have if it rated average vectors.
            store(work, 5 * width + lane, fma(splat(weight_sum), load(mean_square, lane), diagonal))
        loss += loss_at_zero
        loss += descend(sources, row, stop - start, work, x, index * width, width)
    return loss
