"""The rankers that go on learning from night to night, with the state that a run stores for that.

Neither changes in place, so a retry starts from the same state as the first attempt.
"""

import json
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles
from recsys_spark.kernels.forest import LEAF
from recsys_spark.two_stage import rankers
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.fitting import BlendSums, sample_rows
from recsys_spark.two_stage.rankers import Blend, Ranker, Trees

# FTRL's alpha, beta, l1 and l2. A step moves a leaf of each of 100 trees, so alpha is small.
_RATES = 0.01, 1.0, 0.1, 1.0


class AdaptiveBlend(NamedTuple):
    """A blend whose weights fit all nights' examples, each counting less as it ages."""

    sums: BlendSums

    def updated(self, examples: Examples, decay: float, seed: int) -> "AdaptiveBlend":
        """What was learned before counts `decay` times as much from now on."""
        new = BlendSums.from_examples(examples, np.ones_like(examples.labels))
        old = self.sums.select_sources(new.sources)
        gram, moments = decay * old.gram + new.gram, decay * old.moments + new.moments
        return AdaptiveBlend(BlendSums(new.sources, gram, moments))

    def ranker(self, sources: list[str]) -> Blend:
        """A source that is new to it gets no weight yet."""
        return self.sums.select_sources(sources).solved()


class LeafRegression(NamedTuple):
    """A logistic regression over the trees' leaves, whose weights start at the leaves' own values.

    `z` and `n` are FTRL's sums for each node, and lastly for the intercept.
    """

    trees: Trees
    z: Doubles
    n: Doubles

    def updated(self, examples: Examples, decay: float, seed: int) -> "LeafRegression":
        """Takes one pass over the examples, with a sample of the negatives, in a random order."""
        from recsys_spark.kernels import ftrl  # it imports numba

        random = np.random.default_rng(seed)
        rows, sizes, rate = sample_rows(examples, np.ones_like(examples.labels), random)
        order = random.permutation(len(rows))
        rows, sizes, (names, forest) = rows[order], sizes[order], self.trees
        table = np.array([examples.features[name][rows] for name in names], np.float32)
        leaves = ftrl.leaf_indices(forest, table.reshape(len(names), len(rows)).T)
        offsets = forest.base - np.log(rate) + forest.values[leaves].sum(axis=1)
        active = np.column_stack([leaves, np.full(len(rows), len(forest.values), np.int32)])
        z, n, labels = self.z.copy(), self.n.copy(), examples.labels[rows].astype(np.float32)
        ftrl.train(z, n, ftrl.Rates(*_RATES), active, offsets, labels, sizes)
        return self._replace(z=z, n=n)

    def ranker(self, sources: list[str]) -> Trees:
        """The weights are added to the leaves, so it is served as any trees are."""
        from recsys_spark.kernels import ftrl

        weights, forest = ftrl.ftrl_weights(self.z, self.n, ftrl.Rates(*_RATES)), self.trees.forest
        values = (forest.values + weights[:-1] * (forest.features == LEAF)).astype(np.float32)
        forest = forest._replace(base=forest.base + weights[-1], values=values)
        return self.trees._replace(forest=forest)


Learner = AdaptiveBlend | LeafRegression


def started(fitted: Ranker, examples: Examples, seed: int) -> Learner:
    """Returns the state after the examples that a ranker was fitted to."""
    if isinstance(fitted, Blend):
        return AdaptiveBlend(BlendSums.from_examples(examples, np.ones_like(examples.labels)))
    assert isinstance(fitted, Trees)
    zeros = np.zeros(len(fitted.forest.values) + 1)
    return LeafRegression(fitted, zeros, zeros).updated(examples, 1.0, seed)


def as_text(learner: Learner) -> str:
    fields: dict[str, Any] = learner._asdict()
    if isinstance(learner, AdaptiveBlend):
        fields = learner.sums._asdict()
    else:
        fields["trees"] = rankers.as_fields(learner.trees)
    return json.dumps(fields, default=np.ndarray.tolist) + "\n"


def parse(text: str) -> Learner:
    fields = json.loads(text)
    if "trees" not in fields:
        sums = (np.array(fields[name], float) for name in ("gram", "moments"))
        return AdaptiveBlend(BlendSums(fields["sources"], *sums))
    trees = rankers.from_fields(fields["trees"])
    z, n = (np.array(fields[name], float) for name in "zn")
    if not (isinstance(trees, Trees) and len(z) == len(n) == len(trees.forest.values) + 1):
        raise ValueError("the state does not fit its trees")
    return LeafRegression(trees, z, n)
