"""The ALS objective, initial vectors and stopping rule. Plain NumPy, so cheap to import."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs
from recsys_spark.kernels.biases import Biases

if TYPE_CHECKING:
    from scipy import sparse

Solver = Literal["cg", "cholesky"]

_GRAMIAN_ROWS = 4096


class Csr(NamedTuple):
    """Ratings in CSR form: row r holds `indices[indptr[r]:indptr[r + 1]]`."""

    indptr: Longs
    indices: Ints
    ratings: Floats

    @classmethod
    def from_scipy(cls, matrix: "sparse.sparray | sparse.spmatrix") -> "Csr":
        """Wraps the rows of a SciPy CSR matrix, or the columns of a CSC one."""
        columns = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.indptr.astype(np.int64), columns, matrix.data)

    @property
    def size(self) -> int:
        return len(self.indptr) - 1

    def part(self, start: int, stop: int) -> "Csr":
        """Returns the rows from `start` up to `stop`."""
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Csr(indptr - indptr[0], self.indices[entries], self.ratings[entries])

    def owners(self) -> Ints:
        """Returns the row of each rating."""
        return np.repeat(np.arange(self.size, dtype=np.int32), np.diff(self.indptr))


class Loss(NamedTuple):
    """The contribution of some rows to the objective."""

    error: float  # their weighted squared errors
    penalty: float  # the regularisation of their own vectors

    @classmethod
    def total(cls, parts: "list[Loss]") -> "Loss":
        return cls(sum(part.error for part in parts), sum(part.penalty for part in parts))


@dataclass(frozen=True)
class Objective:
    """The loss that ALS minimises. docs/reference/algorithm.md gives the equations."""

    implicit: bool
    regularization: float
    alpha: float = 1.0
    scale_by_count: bool = True
    nonnegative: bool = False
    biases: Biases | None = None

    def for_side(self, users: bool, global_bias: float = 0.0) -> "Objective":
        """Returns the objective for the half-step that solves the users, or else the items."""
        biases = self.biases and replace(self.biases, solving_users=users, global_bias=global_bias)
        return replace(self, biases=biases)

    def starts_from_previous(self, solver: Solver) -> bool:
        return self.nonnegative or solver == "cg"

    def free(self, width: int) -> Longs:
        """Returns the dimensions that are solved for."""
        return self.biases.free if self.biases else np.arange(width)

    def bounds(self, width: int) -> Floats:
        """Returns the lower bound of each free dimension."""
        bounded = self.nonnegative & (
            self.free(width) < (self.biases.rank if self.biases else width)
        )
        return np.where(bounded, 0, -np.inf).astype(np.float32)

    def weights_and_targets(self, ratings: Floats) -> tuple[Floats, Floats, float]:
        """Returns each rating's weight and target (see `rows`), and their loss at zero scores."""
        if not self.implicit:
            return np.ones_like(ratings), ratings, float(np.square(ratings).sum(dtype=np.float64))
        weights = np.float32(self.alpha) * np.abs(ratings)
        targets = np.where(ratings > 0, 1 + weights, np.float32(0))
        return weights, targets, float(targets.sum(dtype=np.float64))

    def penalty(self, vectors: Floats, ridges: Floats) -> float:
        """Returns the regularisation term of `vectors`, given each one's lambda in `ridges`."""
        factors = vectors[:, self.biases.factors] if self.biases else vectors
        penalty = float(np.einsum("ij,ij->i", factors, factors) @ ridges)
        return penalty + (self.biases.penalty(vectors) if self.biases else 0.0)

    def ridges(self, rows: Csr) -> Floats:
        """Returns each row's lambda. As in MLlib, implicit feedback counts only ratings above 0."""
        if not self.scale_by_count:
            return np.full(rows.size, self.regularization, np.float32)
        counts = np.diff(rows.indptr)
        if self.implicit:
            counts -= np.diff(np.searchsorted(np.flatnonzero(rows.ratings <= 0), rows.indptr))
        return (self.regularization * counts).astype(np.float32)

    def losses(self, items: Loss, users: Loss, ratings: int) -> tuple[float, float]:
        """Returns an iteration's objective per rating, and the loss to report.

        That is the same value for implicit feedback, and the RMSE for explicit feedback. The error
        is taken from the users' half-step, which comes last.
        """
        whole = (users.error + users.penalty + items.penalty) / ratings
        return whole, whole if self.implicit else math.sqrt(max(users.error, 0.0) / ratings)

    def first_user_vectors(self, factors: Floats) -> Floats:
        """Turns random factors into initial user vectors, with any bounds and biases."""
        factors = np.abs(factors) if self.nonnegative else factors
        return self.biases.user_vectors(factors) if self.biases else factors


def has_converged(losses: list[float], tolerance: float | None) -> bool:
    """Returns whether the last iteration's relative change in loss is within `tolerance`."""
    if tolerance is None or len(losses) < 2:
        return False
    return abs(losses[-2] - losses[-1]) <= tolerance * abs(losses[-2])


def gramian(*parts: Floats) -> Doubles:
    """Returns Y'Y of the stacked parts. Where they are split changes no digit.

    Chunks are summed in double precision, to stay accurate over many vectors.
    """
    starts = np.cumsum([0, *map(len, parts)])
    total = np.zeros((parts[0].shape[1],) * 2)
    for start in range(0, starts[-1], _GRAMIAN_ROWS):
        stop = start + _GRAMIAN_ROWS
        touched = np.flatnonzero((starts[:-1] < stop) & (starts[1:] > start))
        pieces = [parts[at][max(0, start - starts[at]) : stop - starts[at]] for at in touched]
        chunk = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        total += chunk.T @ chunk
    return total


def initial_vectors(keys: Longs, rank: int, seed: int) -> Floats:
    """Returns a random unit vector for each key, which depends only on that key and the seed."""
    vectors = np.empty((len(keys), rank), np.float32)
    salts = np.random.SeedSequence(seed).generate_state(rank, np.uint64)
    for start in range(0, len(keys), 1024):
        bits = scrambled(keys[start : start + 1024, None].astype(np.uint64) + salts)
        chunk = (bits >> np.uint64(32)).astype(np.int32).astype(np.float32)
        vectors[start : start + 1024] = chunk / np.linalg.norm(chunk, axis=1, keepdims=True)
    return vectors


def scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Applies SplitMix64's mixing steps, after which the top 32 bits are uniform."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


def unit_hashes(numbers: NDArray[np.integer]) -> Doubles:
    """Hashes whole numbers uniformly into [0, 1)."""
    return (scrambled(numbers.astype(np.uint64) + np.uint64(1)) >> np.uint64(32)) / 2**32
