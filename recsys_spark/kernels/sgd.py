"""Stochastic gradient descent on the explicit objective, with an AdaGrad step for each vector.

Vectors have the layout of `biases`. A rating pays 1 / n of the penalties of a user or item that has
n ratings, so that an epoch's terms add up to the whole objective.
"""

import math

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.kernels.compiling import Matrix, Out, kernel


@kernel
def descend(
    users: Ints,
    items: Ints,
    ratings: Floats,
    x: Out[Matrix[Floats]],
    x_squares: Out[Matrix[Floats]],
    x_ridges: Matrix[Floats],
    y: Out[Matrix[Floats]],
    y_squares: Out[Matrix[Floats]],
    y_ridges: Matrix[Floats],
    rank: int,
    global_bias: np.float32,
    lowest: np.float32,
    rate: np.float32,
    scale: np.float32,
) -> None:
    """Take a step for each rating, in order. No factor goes below `lowest`.

    The squares (summed squared gradients) and the ridges each have a column for a row's factors and
    one for its bias. `scale` is the usual size of a rating, which the steps grow with.
    """
    for at in range(len(ratings)):
        u, i = users[at], items[at]
        error = -ratings[at]
        for dimension in range(x.shape[1]):
            error += x[u, dimension] * y[i, dimension]
        x_size = y_size = np.float32(0)
        for dimension in range(rank):
            x_size += (error * y[i, dimension] + x_ridges[u, 0] * x[u, dimension]) ** 2
            y_size += (error * x[u, dimension] + y_ridges[i, 0] * y[i, dimension]) ** 2
        x_squares[u, 0] += x_size / rank
        y_squares[i, 0] += y_size / rank
        x_step = np.float32(rate * math.sqrt(scale / x_squares[u, 0]))
        y_step = np.float32(rate * math.sqrt(scale / y_squares[i, 0]))
        for dimension in range(rank):
            x_slope = error * y[i, dimension] + x_ridges[u, 0] * x[u, dimension]
            y_slope = error * x[u, dimension] + y_ridges[i, 0] * y[i, dimension]
            x[u, dimension] = max(x[u, dimension] - x_step * x_slope, lowest)
            y[i, dimension] = max(y[i, dimension] - y_step * y_slope, lowest)
        if x.shape[1] > rank:
            x_slope = error + x_ridges[u, 1] * x[u, rank]
            y_slope = error + y_ridges[i, 1] * (y[i, rank + 1] - global_bias)
            x_squares[u, 1] += x_slope * x_slope
            y_squares[i, 1] += y_slope * y_slope
            x[u, rank] -= rate * scale / math.sqrt(x_squares[u, 1]) * x_slope
            y[i, rank + 1] -= rate * scale / math.sqrt(y_squares[i, 1]) * y_slope


@kernel
def squared_error(
    users: Ints, items: Ints, ratings: Floats, x: Matrix[Floats], y: Matrix[Floats]
) -> float:
    total = 0.0
    for at in range(len(ratings)):
        error = -float(ratings[at])
        for dimension in range(x.shape[1]):
            error += x[users[at], dimension] * y[items[at], dimension]
        total += error * error
    return total
