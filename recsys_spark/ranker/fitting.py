"""Fits a blend, or boosted trees, to examples on the driver."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.kernels.forest import LEAF, Forest
from recsys_spark.ranker.examples import Examples, Flags
from recsys_spark.ranker.features import rank_feature
from recsys_spark.ranker.rankers import Blend, Ranker, Trees

TREE_SETTINGS = {
    "max_iter": 100,
    "max_leaf_nodes": 12,
    "learning_rate": 0.08,
    "min_samples_leaf": 100,
    "l2_regularization": 10.0,  # positives are rare, and a leaf with one would take a huge step
    "early_stopping": False,
}
_MOST_NEGATIVES = 250_000


class Fitted(NamedTuple):
    ranker: Ranker
    importances: dict[str, float]  # each feature's share of the weight, or of the fall in the loss


def fit_blend(examples: Examples, rows: Flags, seed: int) -> Fitted:
    """Fits `rows` by least squares with no negative weight. Each case counts as it does in NDCG."""
    from scipy.optimize import nnls  # slow to import

    names = list(map(rank_feature, examples.sources))
    ranks = np.array([examples.features[name][rows] for name in names], np.float64)
    weighted = ranks / examples.for_rows(examples.ideal_gains())[rows]
    root = np.linalg.cholesky(weighted @ ranks.T + 1e-6 * np.eye(len(names)))
    weights, _ = nnls(root.T, np.linalg.solve(root, weighted @ examples.labels[rows]))
    shares = _shares(names, weights)
    return Fitted(Blend(names, list(shares.values())), shares)


def fit_trees(examples: Examples, rows: Flags, seed: int) -> Fitted:
    """Fits the positives among `rows`, and a sample of the negatives, by log loss."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import

    rate = min(1.0, _MOST_NEGATIVES / max(1, (rows & ~examples.labels).sum()))
    drawn = np.random.default_rng(seed).random(len(rows)) < rate
    kept = np.flatnonzero(rows & (examples.labels | drawn))
    names = list(examples.features)
    table = np.array([examples.features[name][kept] for name in names]).T
    library = HistGradientBoostingClassifier(**TREE_SETTINGS, random_state=seed % 2**32)
    # Its threads wait for each other at every node, which stalls them on a busy machine.
    with threadpool_limits(1, "openmp"):
        forest, gains = forest_of(library.fit(table, examples.labels[kept]))
    # Only the features that some tree tests are computed when serving.
    used = np.unique(forest.features[forest.features != LEAF])
    features = np.where(forest.features == LEAF, LEAF, np.searchsorted(used, forest.features))
    forest = forest._replace(base=forest.base + np.log(rate), features=features.astype(np.int32))
    return Fitted(Trees([names[at] for at in used], forest), _shares(names, gains))


def forest_of(library: Any) -> tuple[Forest, Doubles]:
    """Converts a fitted HistGradientBoostingClassifier, and sums each feature's gain.

    scikit-learn has no public way to read its trees. A test compares our scores with its own.
    """
    trees = [stage[0].nodes for stage in library._predictors]
    nodes = np.concatenate(trees)
    is_inner = nodes["is_leaf"] == 0
    forest = Forest(
        float(library._baseline_prediction.item()),
        np.cumsum([0, *map(len, trees)]).astype(np.int32),
        np.where(is_inner, nodes["feature_idx"], LEAF).astype(np.int32),
        _rounded_down(nodes["num_threshold"]),
        nodes["left"].astype(np.int32),
        nodes["right"].astype(np.int32),
        np.concatenate(list(map(_mean_values, trees))).astype(np.float32),
    )
    inner = nodes[is_inner]
    gains = np.bincount(inner["feature_idx"], inner["gain"], library.n_features_in_)
    return forest, gains.astype(np.float64)


def _rounded_down(thresholds: Doubles) -> Floats:
    """A float32 is at most a threshold exactly if it is at most the rounded one."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)


def _mean_values(nodes: Any) -> Doubles:
    values = nodes["value"].copy()
    for at in np.flatnonzero(nodes["is_leaf"] == 0)[::-1]:
        children = [nodes["left"][at], nodes["right"][at]]
        values[at] = np.average(values[children], weights=nodes["count"][children])
    return values


def _shares(names: list[str], sizes: Doubles) -> dict[str, float]:
    return dict(zip(names, (sizes / (sizes.sum() or 1)).tolist(), strict=True))
