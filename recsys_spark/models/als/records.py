"""The records that ALS blocks hold, and the messages that they send each other."""

from typing import NamedTuple

from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.kernels.objective import Csr, Loss, Objective


class InBlock(NamedTuple):
    """A block's ratings. A column is a position among the vectors that the block receives.

    Vectors arrive in index order. A broadcast delivers all of them, and a shuffle only those that
    the block requested.
    """

    rows: Csr
    days: Floats | None = None  # of each rating, for a time-aware model


class Solved(NamedTuple):
    """A block's vectors after a half-step, and their loss."""

    vectors: Floats
    loss: Loss


class Vectors(NamedTuple):
    """Message: the vectors that one block needs from the block `source`."""

    source: int
    vectors: Floats


class PartialEquations(NamedTuple):
    """Message: what the block `source` adds to the equations of one long row."""

    source: int
    row: int
    equations: long_rows.Equations


class SendVectors(NamedTuple):
    """Out-block entry: the block `destination` needs the vectors at these positions."""

    destination: int
    positions: Ints

    def message(self, source: int, vectors: Floats, _: Objective) -> Vectors:
        return Vectors(source, vectors.take(self.positions, axis=0))


class SendEquations(NamedTuple):
    """Out-block entry: a long row of the block `destination` has ratings at these positions."""

    destination: int
    row: int
    positions: Ints
    ratings: Floats
    days: Floats | None = None

    def message(self, source: int, vectors: Floats, objective: Objective) -> PartialEquations:
        equations = long_rows.share_of(vectors, self.positions, self.ratings, objective, self.days)
        return PartialEquations(source, self.row, equations)


class OutBlock(NamedTuple):
    """Lists what a block must send to the other side's blocks in each half-step."""

    entries: list[SendVectors | SendEquations]
