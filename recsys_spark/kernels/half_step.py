"""Half an ALS iteration: solve one side's vectors while the other side's stand still."""

from collections.abc import Sequence

import numpy as np

from recsys_spark.kernels import cholesky, conjugate_gradient
from recsys_spark.kernels.arrays import Doubles, Floats, aligned_zeros, in_chunks, padded_width
from recsys_spark.kernels.objective import Loss, Objective, Rows, Solver
from recsys_spark.kernels.rows import Row, scratch

_SOLVERS = {"cg": conjugate_gradient.solve, "cholesky": cholesky.solve}
_CHUNK = 1024  # rows; few enough that their vectors stay in cache from turning to solving


class Sources:
    """The side that stands still, turned to the basis of Y'Y's eigenvectors.

    There the implicit model's dense Y'Y term is diagonal, and that diagonal also makes a good
    preconditioner. `parts`, end to end, are the vectors that the rows' columns point at; `gramian`
    and `size` are Y'Y and the vector count of the whole side.
    """

    def __init__(self, parts: Sequence[Floats], gramian: Doubles, size: int, threads: int) -> None:
        self.gramian = gramian
        self.spectrum, self.basis = _eigenbasis(gramian)
        self.turned = _turn(parts, self.basis, threads).reshape(-1)
        floor = 1e-4 * self.spectrum.mean() + 1e-20  # the preconditioner must be invertible
        self.mean_square = np.maximum(self.spectrum, floor) / np.float32(size)


def half_step(
    rows: Rows,
    sources: Sources,
    previous: Floats | None,
    objective: Objective,
    solver: Solver,
    threads: int = 1,
) -> tuple[Floats, Loss]:
    """The rows' new vectors and their loss. Conjugate gradient starts from `previous`, or zero."""
    basis, turned, spectrum = sources.basis, sources.turned, sources.spectrum
    rank = len(basis)
    if objective.implicit:
        system = spectrum, sources.mean_square, float(objective.alpha)
    else:
        system = np.zeros_like(spectrum), sources.mean_square, -1.0
    ridges = objective.ridges(rows)
    solved = np.empty((rows.size, rank), np.float32)

    def solve_chunk(start: int, stop: int) -> Loss:
        x = aligned_zeros(stop - start, rank)
        if previous is not None and solver == "cg":
            np.matmul(previous[start:stop], basis, out=x)
        starts = rows.starts[start : stop + 1]
        chunk = starts, rows.columns, rows.ratings, ridges[start:stop]
        space = tuple(Row.with_room_for(int(np.diff(starts).max()))), scratch(len(spectrum))
        loss = _SOLVERS[solver](*chunk, turned, *system, x.reshape(-1), *space)
        np.matmul(x, basis.T, out=solved[start:stop])
        penalty = float(np.einsum("ij,ij->i", x, x) @ ridges[start:stop])
        return Loss(loss - penalty, penalty)

    return solved, Loss.total(in_chunks(solve_chunk, rows.size, _CHUNK, threads))


def _eigenbasis(gramian: Doubles) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors, padded with zeros to the kernels' width."""
    values, vectors = np.linalg.eigh(gramian)
    padding = padded_width(len(values)) - len(values)
    spectrum = np.pad(np.maximum(values, 0), (0, padding))
    return spectrum.astype(np.float32), np.pad(vectors, ((0, 0), (0, padding))).astype(np.float32)


def _turn(parts: Sequence[Floats], basis: Floats, threads: int) -> Floats:
    # At least one row, because the ratings that pad a row point at the first vector.
    turned = aligned_zeros(max(1, sum(map(len, parts))), basis.shape[1])
    offset = 0
    for part in parts:

        def turn_chunk(start: int, stop: int, part: Floats = part, offset: int = offset) -> None:
            np.matmul(part[start:stop], basis, out=turned[offset + start : offset + stop])

        in_chunks(turn_chunk, len(part), 4096, threads)
        offset += len(part)
    return turned
