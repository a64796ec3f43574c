"""Boosted trees as flat arrays. Plain NumPy, so cheap to import; `trees` scores them."""

from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Ints

LEAF = -1

Nodes = tuple[Ints, Ints, Floats, Ints, Ints, Floats]  # a forest without its base, for kernels


class Forest(NamedTuple):
    """Tree t has the nodes from `indptr[t]` up to `indptr[t + 1]`, each before its children.

    A row's score is `base` plus the value of the leaf that it reaches in each tree.
    """

    base: float
    indptr: Ints
    features: Ints  # the feature that each node tests, or LEAF
    thresholds: Floats  # a value up to this one goes left
    left: Ints  # counted from the tree's first node
    right: Ints
    values: Floats  # an inner node has the mean of its leaves over the training rows

    def contributions(self, row: Floats) -> tuple[float, Doubles]:
        """Splits one row's score into the mean score, and what each feature's tests add to it."""
        parts = np.zeros(len(row))
        for root in self.indptr[:-1]:
            node = root
            while (feature := self.features[node]) != LEAF:
                side = self.left if row[feature] <= self.thresholds[node] else self.right
                parts[feature] += float(self.values[root + side[node]]) - float(self.values[node])
                node = root + side[node]
        return self.base + float(self.values[self.indptr[:-1]].sum(dtype=float)), parts
