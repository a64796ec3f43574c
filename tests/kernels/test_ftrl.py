import math
from collections import defaultdict

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from recsys_spark.kernels import ftrl
from recsys_spark.two_stage.fitting import convert_forest


def test_every_step_is_that_of_the_papers_algorithm():
    random, rates = np.random.default_rng(0), ftrl.Rates(alpha=0.3, beta=1.0, l1=0.8, l2=0.5)
    z, n, ours = defaultdict(float), defaultdict(float), np.zeros((2, 30))

    def weight(i):
        if abs(z[i]) <= rates.l1:
            return 0.0
        step = (rates.beta + math.sqrt(n[i])) / rates.alpha + rates.l2
        return -(z[i] - math.copysign(rates.l1, z[i])) / step

    for _ in range(500):
        row = random.choice(30, 5, replace=False)
        offset, size = random.integers(-4, 4) / 4, random.integers(1, 4)
        label = float(random.random() < 0.1 + 0.8 * (row.min() < 3))
        weights = {i: weight(i) for i in row}
        gradient = size * (1 / (1 + math.exp(-offset - sum(weights.values()))) - label)
        for i in row:
            sigma = (math.sqrt(n[i] + gradient**2) - math.sqrt(n[i])) / rates.alpha
            z[i] += gradient - sigma * weights[i]
            n[i] += gradient**2
        ftrl.train(*ours, rates, row[None], *np.array([[offset], [label], [size]]))
        np.testing.assert_allclose(ours, [[each[i] for i in range(30)] for each in (z, n)], 1e-9)
    found = ftrl.ftrl_weights(*ours, rates)
    np.testing.assert_allclose(found, [weight(i) for i in range(30)], 1e-9)
    assert (found[:3] > 0.5).all() and (found == 0).any()


def test_the_leaves_add_up_to_the_librarys_scores():
    random = np.random.default_rng(0)
    table = random.normal(size=(2000, 4)).astype(np.float32)
    library = HistGradientBoostingClassifier(max_iter=10, max_leaf_nodes=6)
    forest, _ = convert_forest(
        library.fit(table, table[:, 0] * table[:, 1] > random.normal(size=2000))
    )
    scores = forest.base + forest.values[ftrl.leaf_indices(forest, table)].sum(axis=1)
    np.testing.assert_allclose(scores, library.decision_function(table), atol=1e-5)
