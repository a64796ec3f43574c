"""Sums a group's per-user clicks and impressions on executors, as input for every comparison."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.arrays import Doubles

PERIODS = ("before", "first", "swapped")
CELLS = (*PERIODS, "new", "old")  # "new" and "old" split a user's treated period by strategy
COLUMNS = [f"{what}_{cell}" for cell in CELLS for what in ("clicks", "impressions")]


class Moments(NamedTuple):
    """Sums and sums of products over users, each of whom is a vector of COLUMNS."""

    sums: Doubles
    products: Doubles
    active: Doubles  # for each cell, the users with an impression
    fourths: Doubles  # for each cell, the sum of the fourth powers of users' impressions

    @classmethod
    def from_users(cls, users: Doubles) -> "Moments":
        shown = users[:, 1::2]
        return cls(users.sum(0), users.T @ users, (shown > 0).sum(0), (shown**4).sum(0))

    @classmethod
    def empty(cls) -> "Moments":
        return cls.from_users(np.zeros((0, len(COLUMNS))))

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*map(np.add, self, other))

    def users(self, cell: str) -> int:
        return int(self.active[CELLS.index(cell)])

    def clicks(self, cell: str) -> float:
        return float(self.sums[2 * CELLS.index(cell)])

    def impressions(self, cell: str) -> float:
        return float(self.sums[2 * CELLS.index(cell) + 1])

    def rate(self, cell: str) -> float:
        return self.clicks(cell) / self.impressions(cell)

    def residual(self, cell: str) -> Doubles:
        """Returns the rate's gradient, which maps a user's vector to their influence on it."""
        slope, at = np.zeros(len(COLUMNS)), 2 * CELLS.index(cell)
        slope[at : at + 2] = 1, -self.rate(cell)
        return slope / self.impressions(cell)

    def effective_users(self, cell: str) -> tuple[float, float]:
        """Returns the effective sample sizes for the cell's rate and for its variance."""
        at = CELLS.index(cell)
        squares = self.products[2 * at + 1, 2 * at + 1]
        return self.impressions(cell) ** 2 / squares, squares**2 / self.fourths[at]


def sum_by_group(batches: Iterable[pa.RecordBatch]) -> list[Moments]:
    """Sums a partition's COLUMNS by `treated` into [control, treatment] moments."""
    totals = [Moments.empty()] * 2
    for batch in batches:
        users = np.column_stack([batch[name].to_numpy() for name in COLUMNS])
        treated = batch["treated"].to_numpy(zero_copy_only=False)
        totals = [
            total.plus(Moments.from_users(users[treated == at])) for at, total in enumerate(totals)
        ]
    return totals
