"""Logistic regression over binary features by FTRL-Proximal, and the leaves that are its features.

It is Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
"""

import math
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.compiling import Matrix, Out, helper, kernel
from recsys_spark.kernels.forest import LEAF, Forest, Nodes


class Rates(NamedTuple):
    """A feature's learning rate is alpha / (beta + the root of its summed squared gradients)."""

    alpha: float
    beta: float
    l1: float
    l2: float


def ftrl_weights(z: Doubles, n: Doubles, rates: Rates) -> Doubles:
    alpha, beta, l1, l2 = rates
    return -np.sign(z) * np.maximum(np.abs(z) - l1, 0) / ((beta + np.sqrt(n)) / alpha + l2)


def train(
    z: Doubles, n: Doubles, rates: Rates, rows: Ints, offsets: Floats, labels: Floats, sizes: Floats
) -> None:
    """Updates `z` and `n` with one step for each row, which lists the distinct features that are 1.

    A row's offset is added to its log-odds, and its size multiplies its loss.
    """
    columns = (np.ascontiguousarray(each, np.float32) for each in (offsets, labels, sizes))
    examples = np.ascontiguousarray(rows, np.int32), *columns
    _steps(z, n, tuple(map(float, rates)), examples, np.empty(rows.shape[1]))


def leaf_indices(forest: Forest, table: Floats) -> Ints:
    """Returns the node that each row of the table reaches in each tree."""
    leaves = np.empty((len(table), len(forest.indptr) - 1), np.int32)
    _walk(forest[1:], np.ascontiguousarray(table, np.float32), leaves)
    return leaves


@helper
def _weight(z: float, n: float, alpha: float, beta: float, l1: float, l2: float) -> float:
    return -math.copysign(max(abs(z) - l1, 0.0), z) / ((beta + math.sqrt(n)) / alpha + l2)


@kernel
def _steps(
    z: Out[Doubles],
    n: Out[Doubles],
    rates: tuple[float, float, float, float],
    examples: tuple[Matrix[Ints], Floats, Floats, Floats],
    weights: Out[Doubles],
) -> None:
    alpha, beta, l1, l2 = rates
    rows, offsets, labels, sizes = examples
    for row in range(len(rows)):
        score = float(offsets[row])
        for at in range(len(weights)):
            weights[at] = _weight(z[rows[row, at]], n[rows[row, at]], alpha, beta, l1, l2)
            score += weights[at]
        gradient = (1 / (1 + math.exp(-score)) - labels[row]) * sizes[row]
        for at in range(len(weights)):
            feature = rows[row, at]
            before, n[feature] = math.sqrt(n[feature]), n[feature] + gradient * gradient
            z[feature] += gradient - (math.sqrt(n[feature]) - before) / alpha * weights[at]


@kernel
def _walk(nodes: Nodes, table: Matrix[Floats], leaves: Out[Matrix[Ints]]) -> None:
    indptr, features, thresholds, left, right, _ = nodes
    for row in range(len(table)):
        for tree in range(len(indptr) - 1):
            node = indptr[tree]
            while features[node] != LEAF:
                is_low = table[row, features[node]] <= thresholds[node]
                node = indptr[tree] + (left[node] if is_low else right[node])
            leaves[row, tree] = node
