"""What a user block does in a round of SGD, and how it measures its loss. This runs in tasks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Records, Shared
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.objective import Loss, Objective, initial_vectors
from recsys_spark.models.als.blocks import InBlock, Solved

_FIRST_LENGTH = 0.3  # of each random vector


class State(NamedTuple):
    """Some users or items, in the arrays that `kernels.sgd.descend` takes."""

    vectors: Floats
    squares: Floats
    ridges: Floats

    @classmethod
    def first(cls, vectors: Floats, counts: Longs, step: "Step") -> "State":
        objective, scale = step.objective, step.scale
        factors = objective.regularization / (
            np.ones(len(counts)) if objective.scale_by_count else counts
        )
        biases = (objective.biases.ridge if objective.biases else 0) / counts
        ridges = np.column_stack([factors, biases]).astype(np.float32)
        return cls(vectors, np.full_like(ridges, [scale**3, scale**2]), ridges)

    def copied(self) -> "State":
        return State(self.vectors.copy(), self.squares.copy(), self.ridges)


class Users(NamedTuple):
    state: State


class Stratum(NamedTuple):
    first: int  # item index
    state: State


class Step(NamedTuple):
    objective: Objective
    rank: int
    rate: float
    scale: float  # the usual size of a rating
    global_bias: float
    seed: tuple[int, ...]  # of the round


def first_users(step: Step, _: int, records: Records) -> list[Users]:
    vectors, rows = records[Solved][0].vectors.copy(), records[InBlock][0].rows
    vectors[:, : step.rank] *= _FIRST_LENGTH
    return [Users(State.first(vectors, np.diff(rows.indptr), step))]


def first_stratum(step: Step, items: tuple[int, Longs]) -> Stratum:
    """`items` has the first index, and each item's number of ratings."""
    first, counts = items
    vectors = _FIRST_LENGTH * initial_vectors(
        first + np.arange(len(counts)), step.rank, step.seed[0]
    )
    vectors = np.abs(vectors) if step.objective.nonnegative else vectors
    if step.objective.biases:
        vectors = np.hstack([vectors, np.tile([1, step.global_bias], (len(counts), 1))])
    return Stratum(first, State.first(vectors.astype(np.float32), counts, step))


def one_round(step: Step, block: int, records: Records) -> list[Users | Stratum]:
    """Visits the block's ratings of the stratum that it holds, in a random order."""
    from recsys_spark.kernels.sgd import descend  # the driver need not import numba

    rows, (first, items) = records[InBlock][0].rows, records[Stratum][0]
    users, items = records[Users][0].state.copied(), items.copied()
    entries = np.flatnonzero((rows.indices >= first) & (rows.indices < first + len(items.vectors)))
    entries = np.random.default_rng([*step.seed, block]).permutation(entries)
    pairs = rows.owners()[entries], rows.indices[entries] - np.int32(first), rows.ratings[entries]
    lowest = 0.0 if step.objective.nonnegative else -np.inf
    descend(*pairs, *users, *items, step.rank, step.global_bias, lowest, step.rate, step.scale)
    return [Users(users), Stratum(first, items)]


def only_users(_: int, records: Records) -> list[Users]:
    return records[Users]


def to_next_block(blocks: int, block: int, records: Records) -> list[tuple[int, Stratum]]:
    return [((block + 1) % blocks, records[Stratum][0])]


def item_vectors(_: int, records: Records) -> list[tuple[int, Floats]]:
    return [(first, state.vectors) for first, state in records[Stratum]]


def block_loss(objective: Objective, items: Shared[Floats], _: int, records: Records) -> list[Loss]:
    from recsys_spark.kernels.sgd import squared_error

    rows, vectors = records[InBlock][0].rows, records[Users][0].state.vectors
    error = squared_error(rows.owners(), rows.indices, rows.ratings, vectors, items.value)
    return [Loss(error, objective.penalty(vectors, objective.ridges(rows)))]


def user_embeddings(bounds: Longs, block: int, records: Records) -> Iterator[pa.RecordBatch]:
    indices = np.arange(*bounds[block : block + 2], dtype=np.int32)
    features = arrow.rows_as_lists(records[Users][0].state.vectors)
    yield pa.record_batch({"index": indices, "features": features})
