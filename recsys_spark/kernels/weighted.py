"""Rows with biases, as plain weighted rows that any solver takes.

The other side's bias moves into each target. The rest enters as ratings that nobody gave: one of
a unit vector for each bias, whose weight turns lambda's ridge into the biases' own, and for
implicit feedback one of the sum of every source vector times its bias.
"""

from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Csr, Objective


class Weighted(NamedTuple):
    rows: Csr  # whose ratings are the targets
    weights: Floats
    loss_at_zero: float


def with_biases(rows: Csr, ridges: Floats, sources: FixedFactors, objective: Objective) -> Weighted:
    biases = objective.biases
    assert biases
    weights, targets, loss = objective.weights_and_targets(rows.ratings)
    offsets = sources.offsets[rows.indices]
    loss += float((offsets * (weights * offsets - 2 * targets)).sum(dtype=np.float64))
    unrated = sources.gramian[biases.fixed, biases.fixed] * objective.implicit
    loss += rows.size * (unrated + biases.ridge * float(biases.priors @ biases.priors))

    more = 1 + len(biases.own)
    places = np.repeat(rows.indptr[1:], more)
    more_columns = np.tile(sources.count + np.arange(more), rows.size)
    more_targets = np.tile([-1.0 * objective.implicit, *biases.ridge * biases.priors], rows.size)
    more_weights = np.outer(biases.ridge - ridges, np.arange(more) > 0).reshape(-1)
    longer = Csr(
        rows.indptr + more * np.arange(rows.size + 1),
        np.insert(rows.indices, places, more_columns),
        np.insert(targets - weights * offsets, places, more_targets),
    )
    return Weighted(longer, np.insert(weights, places, more_weights), loss)
