"""Multiplies many vectors by one small matrix, so that each result depends on its own row alone.

BLAS rounds a row differently according to its place in the batch. The factors would then depend on
the number of blocks, and the ranker's trees turn such last digits into other lists.
"""

import numpy as np

from recsys_spark.kernels.arrays import Floats, aligned_copy, aligned_zeros
from recsys_spark.kernels.compiling import Out, kernel
from recsys_spark.kernels.simd import LANES, fma, load, splat, store

_ROWS = 64  # this many rows use one strip of the matrix while it is in the cache


class Rotation:
    """A matrix, stored as strips of LANES columns."""

    def __init__(self, matrix: Floats) -> None:
        self._depth, self._columns = matrix.shape
        strips = aligned_copy(matrix).reshape(self._depth, -1, LANES).swapaxes(0, 1)
        self._strips = aligned_copy(strips.reshape(-1, LANES)).reshape(-1)

    def apply(self, vectors: Floats, out: Floats) -> None:
        """Writes `vectors @ matrix` into `out`, which is C-contiguous."""
        is_padded = self._columns % LANES == 0
        padded = out if is_padded else aligned_zeros(*out.shape)
        flat = np.ascontiguousarray(vectors, np.float32).reshape(-1)
        _multiply(flat, self._strips, self._depth, padded.reshape(-1))
        if not is_padded:
            out[:] = padded[:, : self._columns]


@kernel
def _multiply(vectors: Floats, strips: Floats, depth: int, out: Out[Floats]) -> None:
    """Takes four rows at a time. At the end of the batch it repeats the last row."""
    rows, width = len(vectors) // depth, len(strips) // depth
    for first in range(0, rows, _ROWS):
        for column in range(0, width, LANES):
            for a in range(first, min(first + _ROWS, rows), 4):
                b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
                sum_a = sum_b = sum_c = sum_d = splat(0.0)
                for at in range(depth):
                    part = load(strips, column * depth + at * LANES)
                    sum_a = fma(splat(vectors[np.uint64(a * depth + at)]), part, sum_a)
                    sum_b = fma(splat(vectors[np.uint64(b * depth + at)]), part, sum_b)
                    sum_c = fma(splat(vectors[np.uint64(c * depth + at)]), part, sum_c)
                    sum_d = fma(splat(vectors[np.uint64(d * depth + at)]), part, sum_d)
                store(out, a * width + column, sum_a)
                store(out, b * width + column, sum_b)
                store(out, c * width + column, sum_c)
                store(out, d * width + column, sum_d)
