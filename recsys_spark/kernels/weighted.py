"""Rewrites rows with biases as plain weighted least squares, which any solver accepts.

The fixed side's bias is subtracted from each target. The other terms become pseudo-ratings. Each
bias dimension gets one on its unit vector, whose weight replaces lambda with the biases' own
regularisation. Implicit feedback gets another, on the sum of every source vector times its bias.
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
    """Returns `rows` with adjusted targets, and with the pseudo-ratings appended to each row."""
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
