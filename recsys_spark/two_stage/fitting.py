"""Fits a blend, or boosted trees, to examples on the driver."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.kernels.forest import LEAF, Forest
from recsys_spark.two_stage.examples import Examples, Flags
from recsys_spark.two_stage.features import IDS, rank_feature
from recsys_spark.two_stage.rankers import Blend, Ranker, Trees

TREE_SETTINGS = {
    "max_iter": 100,
    "max_leaf_nodes": 12,
    "learning_rate": 0.12,
    "min_samples_leaf": 100,
    "l2_regularization": 20.0,  # positives are rare, and a leaf with one would take a huge step
    "early_stopping": False,
}
# A fit takes a sample of the negatives. At 25 for each positive, sampling adds 4% to its variance.
_NEGATIVES_PER_POSITIVE, _MOST_NEGATIVES = 25, 150_000
_COPIES_OF_A_POSITIVE = 2  # on average, so that one of little weight is seldom left out
_TRIAL_NEGATIVES = 50_000  # the fewest, and all that a fit takes if it only informs a choice


class FittedRanker(NamedTuple):
    ranker: Ranker
    importances: dict[str, float]  # each feature's share of the weight, or of the fall in the loss


class BlendSums(NamedTuple):
    """The normal equations of the labels on the sources' reciprocal ranks."""

    sources: list[str]
    gram: Doubles
    moments: Doubles

    @classmethod
    def from_examples(cls, examples: Examples, rows: Flags) -> "BlendSums":
        """Each case counts as it does in NDCG."""
        names = map(rank_feature, examples.sources)
        ranks = np.array([examples.features[name][rows] for name in names], np.float64)
        weighted = ranks * (examples.weights / examples.for_rows(examples.ideal_gains()))[rows]
        return cls(examples.sources, weighted @ ranks.T, weighted @ examples.labels[rows])

    def select_sources(self, sources: list[str]) -> "BlendSums":
        """The sums of a source that these lack are 0."""
        picks = np.array([[label == own for own in self.sources] for label in sources], float)
        return BlendSums(sources, picks @ self.gram @ picks.T, picks @ self.moments)

    def solved(self) -> Blend:
        """Solves by least squares with no negative weight. The weights sum to 1."""
        from scipy.optimize import nnls  # slow to import

        root = np.linalg.cholesky(self.gram + 1e-6 * np.eye(len(self.sources)))
        weights, _ = nnls(root.T, np.linalg.solve(root, self.moments))
        by_name = shares(list(map(rank_feature, self.sources)), weights)
        return Blend(list(by_name), list(by_name.values()))


def fit_blend(examples: Examples, rows: Flags, seed: int, is_trial: bool = False) -> FittedRanker:
    blend = BlendSums.from_examples(examples, rows).solved()
    return FittedRanker(blend, dict(zip(*blend, strict=True)))


def _row_weights(examples: Examples, positives: Flags) -> Floats:
    """A case counts as it does in NDCG, so that a few busy users don't decide the ranker.

    The mean weight of `positives` is 1.
    """
    weights = examples.weights * examples.for_rows(1 / examples.ideal_gains()).astype(np.float32)
    return weights / weights[positives].mean() if positives.any() else weights


def trial_is_whole(examples: Examples) -> bool:
    """Whether a fit that only informs a choice takes the same sample as a final one."""
    negatives = _row_weights(examples, examples.labels)[~examples.labels].sum()
    wanted = _NEGATIVES_PER_POSITIVE * examples.labels.sum()
    return bool(min(negatives, wanted) <= _TRIAL_NEGATIVES)


def sample_rows(
    examples: Examples, rows: Flags, random: np.random.Generator, is_trial: bool = False
) -> tuple[Longs, Floats, float]:
    """Returns the positives among `rows` and a sample of the negatives, with a weight for each.

    The last result is the share of the negatives' whole weight that the sample has.
    """
    positives, negatives = rows & examples.labels, rows & ~examples.labels
    weights = _row_weights(examples, positives)
    total = float(weights[negatives].sum(dtype=float))
    wanted = 0 if is_trial else _NEGATIVES_PER_POSITIVE * int(positives.sum())
    rate = min(1.0, min(max(wanted, _TRIAL_NEGATIVES), _MOST_NEGATIVES) / max(1, total))
    chances = weights * np.float32(rate)
    kept = np.flatnonzero(positives | (negatives & (random.random(len(rows)) < chances)))
    return kept, np.where(examples.labels[kept], weights[kept], np.maximum(chances[kept], 1)), rate


def _repeated(rows: Longs, times: Floats) -> Longs:
    """Repeats each row so many times, and carries each fraction over to the next row."""
    ends = np.round(np.cumsum(times, dtype=float)).astype(np.intp)
    return rows.repeat(np.diff(ends, prepend=0))


def fit_trees(examples: Examples, rows: Flags, seed: int, is_trial: bool = False) -> FittedRanker:
    """Fits the sample that `sample_rows` gives, by log loss."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import

    kept, weights, rate = sample_rows(examples, rows, np.random.default_rng(seed), is_trial)
    # scikit-learn takes several times as long with weights as with repeated rows.
    liked = examples.labels[kept]
    kept = np.append(
        _repeated(kept[liked], _COPIES_OF_A_POSITIVE * weights[liked]),
        _repeated(kept[~liked], weights[~liked]),
    )
    names = [name for name in examples.features if name not in IDS]
    table = np.array([examples.features[name][kept] for name in names]).T
    library = HistGradientBoostingClassifier(**TREE_SETTINGS, random_state=seed % 2**32)
    # Its threads wait for each other at every node, which stalls them on a busy machine.
    with threadpool_limits(1, "openmp"):
        forest, gains = convert_forest(library.fit(table, examples.labels[kept]))
    # Only the features that some tree tests are computed when serving.
    used = np.unique(forest.features[forest.features != LEAF])
    features = np.where(forest.features == LEAF, LEAF, np.searchsorted(used, forest.features))
    base = forest.base + np.log(rate / _COPIES_OF_A_POSITIVE)
    forest = forest._replace(base=base, features=features.astype(np.int32))
    return FittedRanker(Trees([names[at] for at in used], forest), shares(names, gains))


def convert_forest(library: Any) -> tuple[Forest, Doubles]:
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


def shares(names: list[str], sizes: Doubles) -> dict[str, float]:
    return dict(zip(names, (sizes / (sizes.sum() or 1)).tolist(), strict=True))
