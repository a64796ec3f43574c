"""Rows with too many ratings for one task.

The normal equations are a sum over ratings, so each task that holds some of a long row's source
vectors works out its share of them, and only those shares travel.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.objective import Loss, Objective

_CHUNK = 4096


class Equations(NamedTuple):
    matrix: Doubles  # sum w y y'
    target: Doubles  # sum t y
    loss_at_zero: float
    counted: int  # the ratings that scale lambda

    def plus(self, other: "Equations") -> "Equations":
        return Equations(
            self.matrix + other.matrix,
            self.target + other.target,
            self.loss_at_zero + other.loss_at_zero,
            self.counted + other.counted,
        )


def share_of(vectors: Floats, positions: Ints, ratings: Floats, objective: Objective) -> Equations:
    """What the ratings of `vectors[positions]` add to one row's equations."""
    if objective.implicit:
        weights = np.float32(objective.alpha) * np.abs(ratings)
        targets = np.where(ratings > 0, 1 + weights, np.float32(0))
        loss, counted = targets.sum(dtype=np.float64), int((ratings > 0).sum())
    else:
        weights, targets = np.ones_like(ratings), ratings
        loss, counted = np.square(ratings).sum(dtype=np.float64), len(ratings)
    rank = vectors.shape[1]
    matrix, target = np.zeros((rank, rank)), np.zeros(rank)
    for start in range(0, len(positions), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        rated = vectors[positions[chunk]]
        matrix += (rated.T * weights[chunk]) @ rated
        target += targets[chunk] @ rated
    return Equations(matrix, target, float(loss), counted)


def solve(equations: Equations, gramian: Doubles, objective: Objective) -> tuple[Doubles, Loss]:
    """The exact solution, whichever solver the other rows use."""
    ridge = objective.regularization * (equations.counted if objective.scale_by_count else 1)
    matrix = equations.matrix + ridge * np.eye(len(gramian)) + gramian * objective.implicit
    x = np.linalg.lstsq(matrix, equations.target, rcond=1e-7)[0].astype(np.float64)
    penalty = float(ridge * x @ x)
    return x, Loss(equations.loss_at_zero - float(equations.target @ x) - penalty, penalty)
