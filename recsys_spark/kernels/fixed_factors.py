"""The side that stands still during a half-step, as the solvers want it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, aligned_zeros, in_chunks, padded_width
from recsys_spark.kernels.objective import Objective


class FixedFactors:
    """`parts`, end to end, are the vectors that the rows' columns point at. `gramian` and `size`
    are Y'Y and the vector count of the whole side.

    They are rotated to the basis of Y'Y's eigenvectors. There the implicit model's dense Y'Y term
    is diagonal, and that diagonal also makes a good preconditioner. The basis spans only the
    places that are solved for.
    """

    def __init__(
        self,
        parts: Sequence[Floats],
        gramian: Doubles,
        size: int,
        objective: Objective,
        threads: int,
    ) -> None:
        self.parts, self.gramian, self.count = parts, gramian, sum(map(len, parts))
        self._size, self._objective, self._threads = size, objective, threads

    @cached_property
    def whole(self) -> Floats:
        return np.concatenate([np.empty((0, len(self.gramian)), np.float32), *self.parts])

    @cached_property
    def offsets(self) -> Floats:
        """Each vector's own bias."""
        assert self._objective.biases
        place = self._objective.biases.fixed
        return np.concatenate([np.empty(0, np.float32), *(part[:, place] for part in self.parts)])

    @cached_property
    def basis(self) -> Floats:
        """Padded with zeros to the kernels' width."""
        free = self._objective.free(len(self.gramian))
        basis = np.zeros((len(self.gramian), padded_width(len(free))), np.float32)
        basis[free, : len(free)] = (
            np.eye(len(free)) if self._objective.nonnegative else self._eigen[1]
        )
        return basis

    @cached_property
    def base(self) -> Floats:
        """The part of the matrix that all rows share."""
        if self._objective.nonnegative:
            base = (self.basis.T @ self.gramian @ self.basis).astype(np.float32).reshape(-1)
        else:
            base = self._spectrum
        return base if self._objective.implicit else np.zeros_like(base)

    @cached_property
    def guide(self) -> Floats:
        """The bounds of a solver that has any. Otherwise the mean of y y', to precondition."""
        if self._objective.nonnegative:
            bounds = self._objective.bounds(len(self.gramian))
            return np.pad(bounds, (0, self.basis.shape[1] - len(bounds)))
        floor = 1e-4 * self._spectrum.mean() + 1e-20  # the preconditioner must be invertible
        return np.maximum(self._spectrum, floor) / np.float32(self._size)

    @cached_property
    def rotated(self) -> Floats:
        """With biases, the vectors of `weighted.with_biases` follow the side's own."""
        parts, biases = list(self.parts), self._objective.biases
        if biases:
            units = np.eye(len(self.gramian))[biases.own]
            parts.append(np.vstack([self.gramian[biases.fixed], units], dtype=np.float32))
        return _rotate(parts, self.basis, self._threads).reshape(-1)

    @cached_property
    def _eigen(self) -> tuple[Doubles, Doubles]:
        free = self._objective.free(len(self.gramian))
        return np.linalg.eigh(self.gramian[np.ix_(free, free)])

    @cached_property
    def _spectrum(self) -> Floats:
        values = np.maximum(self._eigen[0], 0).astype(np.float32)
        return np.pad(values, (0, self.basis.shape[1] - len(values)))


def _rotate(parts: Sequence[Floats], basis: Floats, threads: int) -> Floats:
    # At least one row, because the ratings that pad a row point at the first vector.
    rotated = aligned_zeros(max(1, sum(map(len, parts))), basis.shape[1])
    offset = 0
    for part in parts:

        def rotate_chunk(start: int, stop: int, part: Floats = part, offset: int = offset) -> None:
            np.matmul(part[start:stop], basis, out=rotated[offset + start : offset + stop])

        in_chunks(rotate_chunk, len(part), 4096, threads)
        offset += len(part)
    return rotated
