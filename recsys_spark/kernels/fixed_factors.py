"""Prepares the factors that are held fixed during a half-step for the solvers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, aligned_zeros, in_chunks, padded_width
from recsys_spark.kernels.objective import Objective


class FixedFactors:
    """The fixed side's vectors, and the arrays that the solvers derive from them.

    A row's column indices point into the concatenation of `parts`, which may be a subset of the
    side. `gramian` (Y'Y) and `size` (the number of vectors) describe the whole side.

    The vectors are rotated into the eigenbasis of Y'Y. There the implicit model's dense Y'Y term is
    diagonal, and that diagonal also makes a good preconditioner. The basis spans only the
    dimensions that are solved for. A nonnegative model is not rotated.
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
        """The bias of each fixed vector."""
        assert self._objective.biases
        place = self._objective.biases.fixed
        return np.concatenate([np.empty(0, np.float32), *(part[:, place] for part in self.parts)])

    @cached_property
    def basis(self) -> Floats:
        """The rotation matrix, with zero columns that pad it to the SIMD width."""
        free = self._objective.free(len(self.gramian))
        basis = np.zeros((len(self.gramian), padded_width(len(free))), np.float32)
        basis[free, : len(free)] = (
            np.eye(len(free)) if self._objective.nonnegative else self._eigen[1]
        )
        return basis

    @cached_property
    def base(self) -> Floats:
        """The term that all rows' matrices share: Y'Y for implicit feedback, and otherwise zero.

        Only its diagonal is stored, except for a nonnegative model.
        """
        if self._objective.nonnegative:
            base = (self.basis.T @ self.gramian @ self.basis).astype(np.float32).reshape(-1)
        else:
            base = self._spectrum
        return base if self._objective.implicit else np.zeros_like(base)

    @cached_property
    def guide(self) -> Floats:
        """The nonnegative solver's lower bounds, or else the mean of y y', for preconditioning."""
        if self._objective.nonnegative:
            bounds = self._objective.bounds(len(self.gramian))
            return np.pad(bounds, (0, self.basis.shape[1] - len(bounds)))
        floor = 1e-4 * self._spectrum.mean() + 1e-20  # the preconditioner must be invertible
        return np.maximum(self._spectrum, floor) / np.float32(self._size)

    @cached_property
    def rotated(self) -> Floats:
        """The rotated vectors, flattened. Those of the biases' pseudo-ratings come last."""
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
    from recsys_spark.kernels.rotation import Rotation  # the driver need not import numba

    # At least one row, because the ratings that pad a row point at the first vector.
    rotated = aligned_zeros(max(1, sum(map(len, parts))), basis.shape[1])
    rotation, offset = Rotation(basis), 0
    for part in parts:

        def rotate_chunk(start: int, stop: int, part: Floats = part, offset: int = offset) -> None:
            rotation.apply(part[start:stop], rotated[offset + start : offset + stop])

        in_chunks(rotate_chunk, len(part), 4096, threads)
        offset += len(part)
    return rotated
