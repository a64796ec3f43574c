"""Solves rows that have too many ratings for one task.

The normal equations are a sum over ratings. Each task that holds some of a long row's source
vectors computes a partial sum, and only the partial sums are shuffled.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.objective import Loss, Objective

_CHUNK = 4096


class Equations(NamedTuple):
    """One row's normal equations, or a partial sum of them. `rows` defines w, t and y."""

    matrix: Doubles  # sum w y y'
    target: Doubles  # sum t y
    loss_at_zero: float
    counted: int  # the number of ratings that scale lambda

    def plus(self, other: "Equations") -> "Equations":
        return Equations(
            self.matrix + other.matrix,
            self.target + other.target,
            self.loss_at_zero + other.loss_at_zero,
            self.counted + other.counted,
        )


def partial_equations(
    vectors: Floats,
    positions: Ints,
    ratings: Floats,
    objective: Objective,
    days: Floats | None = None,
) -> Equations:
    """Returns what the ratings of `vectors[positions]` add to one row's equations.

    A time-aware objective needs each rating's day in `days`.
    """
    weights, targets, loss = objective.weights_and_targets(ratings)
    counted = int((ratings > 0).sum()) if objective.implicit else len(ratings)

    def sources(chunk: slice) -> Floats:
        rated, biases = vectors[positions[chunk]], objective.biases
        return biases.users_on(rated, days[chunk]) if biases and days is not None else rated

    width = sources(slice(0)).shape[1]
    matrix, target = np.zeros((width, width)), np.zeros(width)
    for start in range(0, len(positions), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        rated = sources(chunk)
        matrix += (rated.T * weights[chunk]) @ rated
        target += targets[chunk] @ rated
    return Equations(matrix, target, float(loss), counted)


def with_ridge(equations: Equations, gramian: Doubles, objective: Objective) -> Equations:
    """Adds regularisation and, for implicit feedback, Y'Y.

    The row's whole loss is then x'Mx - 2 t'x + `loss_at_zero`, for the matrix M and the target t.
    """
    ridge = objective.regularization * (equations.counted if objective.scale_by_count else 1)
    ridges, priors = np.full(len(equations.target), ridge), np.zeros_like(equations.target)
    if biases := objective.biases:
        ridges[biases.fixed], ridges[biases.own] = 0, biases.ridge
        priors[biases.own] = biases.priors
    matrix = equations.matrix + np.diag(ridges) + (gramian if objective.implicit else 0)
    loss = equations.loss_at_zero + float(ridges @ priors**2)
    return Equations(matrix, equations.target + ridges * priors, loss, equations.counted)


def solve(equations: Equations, gramian: Doubles, objective: Objective) -> tuple[Doubles, Loss]:
    """Returns the row's exact solution and its loss, whichever solver the other rows use."""
    matrix, target, loss_at_zero, counted = with_ridge(equations, gramian, objective)
    x, free = np.zeros_like(target), objective.free(len(target))
    if objective.biases:
        x[objective.biases.fixed] = 1
    a, b = matrix[np.ix_(free, free)], (target - matrix @ x)[free]
    x[free] = np.linalg.lstsq(a, b, rcond=1e-7)[0]
    if objective.nonnegative:
        from scipy.optimize import lsq_linear  # slow to import

        values, vectors = np.linalg.eigh(a)
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        x[free] = lsq_linear(root, root @ x[free], (objective.bounds(len(x)), np.inf), "bvls").x
    ridge = objective.regularization * (counted if objective.scale_by_count else 1)
    penalty = objective.penalty(x[None].astype(np.float32), np.array([ridge], np.float32))
    return x, Loss(float(loss_at_zero + x @ matrix @ x - 2 * target @ x) - penalty, penalty)
