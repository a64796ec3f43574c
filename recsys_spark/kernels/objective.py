"""What ALS minimises, where it indptr and when it stops. Plain NumPy, so cheap to import."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs
from recsys_spark.kernels.biases import Biases

Solver = Literal["cg", "cholesky"]


class Csr(NamedTuple):
    """Ratings in compressed rows: row r holds `indices[indptr[r]:indptr[r + 1]]`."""

    indptr: Longs
    indices: Ints
    ratings: Floats  # with time, complex: the rating, plus its day times i

    @classmethod
    def of(cls, matrix: Any) -> "Csr":
        """The rows of a SciPy CSR matrix, or the columns of a CSC one."""
        columns = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.indptr.astype(np.int64), columns, matrix.data)

    @property
    def size(self) -> int:
        return len(self.indptr) - 1

    def part(self, start: int, stop: int) -> "Csr":
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Csr(indptr - indptr[0], self.indices[entries], self.ratings[entries])

    def owners(self) -> Ints:
        """The row of each rating."""
        return np.repeat(np.arange(self.size, dtype=np.int32), np.diff(self.indptr))


class Loss(NamedTuple):
    """What some rows add to the objective."""

    error: float  # their weighted squared errors
    penalty: float  # the ridge on their own vectors

    @classmethod
    def total(cls, parts: "list[Loss]") -> "Loss":
        return cls(sum(part.error for part in parts), sum(part.penalty for part in parts))


@dataclass(frozen=True)
class Objective:
    implicit: bool
    regularization: float
    alpha: float = 1.0
    scale_by_count: bool = True
    nonnegative: bool = False
    biases: Biases | None = None

    def of_side(self, users: bool, global_bias: float = 0.0) -> "Objective":
        """For the half-step that solves the users, or the items."""
        biases = self.biases and replace(self.biases, of_users=users, global_bias=global_bias)
        return replace(self, biases=biases)

    def starts_from_previous(self, solver: Solver) -> bool:
        return self.nonnegative or solver == "cg"

    def free(self, width: int) -> Longs:
        """The places of a vector that are solved for."""
        return self.biases.free if self.biases else np.arange(width)

    def bounds(self, width: int) -> Floats:
        """The least value of each free place."""
        bounded = self.nonnegative & (
            self.free(width) < (self.biases.rank if self.biases else width)
        )
        return np.where(bounded, 0, -np.inf).astype(np.float32)

    def weights_and_targets(self, ratings: Floats) -> tuple[Floats, Floats, float]:
        """Each rating's w and t, and their loss at a score of zero."""
        if not self.implicit:
            return np.ones_like(ratings), ratings, float(np.square(ratings).sum(dtype=np.float64))
        weights = np.float32(self.alpha) * np.abs(ratings)
        targets = np.where(ratings > 0, 1 + weights, np.float32(0))
        return weights, targets, float(targets.sum(dtype=np.float64))

    def penalty(self, vectors: Floats, ridges: Floats) -> float:
        factors = vectors[:, self.biases.factors] if self.biases else vectors
        penalty = float(np.einsum("ij,ij->i", factors, factors) @ ridges)
        return penalty + (self.biases.penalty(vectors) if self.biases else 0.0)

    def ridges(self, rows: Csr) -> Floats:
        """Each row's lambda. As in MLlib, implicit feedback counts positive ratings only."""
        if not self.scale_by_count:
            return np.full(rows.size, self.regularization, np.float32)
        counts = np.diff(rows.indptr)
        if self.implicit:
            counts -= np.diff(np.searchsorted(np.flatnonzero(rows.ratings <= 0), rows.indptr))
        return (self.regularization * counts).astype(np.float32)

    def losses(self, items: Loss, users: Loss, ratings: int) -> tuple[float, float]:
        """An iteration's objective per rating, and what is shown of it. Users are solved last."""
        whole = (users.error + users.penalty + items.penalty) / ratings
        return whole, whole if self.implicit else math.sqrt(max(users.error, 0.0) / ratings)

    def first_user_vectors(self, factors: Floats) -> Floats:
        factors = np.abs(factors) if self.nonnegative else factors
        return self.biases.user_vectors(factors) if self.biases else factors


def has_converged(losses: list[float], tolerance: float | None) -> bool:
    """Whether the last iteration changed the loss by less than `tolerance` of it."""
    if tolerance is None or len(losses) < 2:
        return False
    return abs(losses[-2] - losses[-1]) <= tolerance * abs(losses[-2])


def gramian(vectors: Floats) -> Doubles:
    """Y'Y. Chunks are summed in double precision, so that many vectors lose no accuracy."""
    total = np.zeros((vectors.shape[1], vectors.shape[1]))
    for start in range(0, len(vectors), 4096):
        chunk = vectors[start : start + 4096]
        total += chunk.T @ chunk
    return total


def initial_vectors(keys: Longs, rank: int, seed: int) -> Floats:
    """Random unit vectors, each a function of the seed and its own key alone."""
    vectors = np.empty((len(keys), rank), np.float32)
    salts = np.random.SeedSequence(seed).generate_state(rank, np.uint64)
    for start in range(0, len(keys), 1024):
        bits = scrambled(keys[start : start + 1024, None].astype(np.uint64) + salts)
        chunk = (bits >> np.uint64(32)).astype(np.int32).astype(np.float32)
        vectors[start : start + 1024] = chunk / np.linalg.norm(chunk, axis=1, keepdims=True)
    return vectors


def scrambled(bits: Any) -> Any:
    """SplitMix64's mixing steps, after which the top 32 bits are uniform."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
