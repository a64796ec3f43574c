"""Tunes rank, alpha and lambda on held-out ratings, for data small enough to fit in memory.

The default rule cannot tell how many latent factors a small data set supports. So a greedy search
starts from the rule's values, and scales them for as long as the held-out metric improves.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.ndcg import ndcg
from recsys_spark.models.als.hyperparameters import Hyperparameters, rounded
from recsys_spark.models.als.matrix_model import MatrixModel

_HELD_BACK = 0.15
_FEWEST_USERS = 50  # with a held-out rating; with fewer, the metric is only noise
_MOST_USERS = 3000
_MOST_FOLDS, _RATINGS_IN_ALL_FOLDS = 4, 100_000
_LONGEST_WALK = 4
_STANDARD_ERRORS = 1.5  # by which the search's result must beat the rule
# The live run's settings face the best of many trials every night, so replacing them takes a
# stricter test.
_STANDARD_ERRORS_OVER_KEPT, _LEAST_GAIN = 3, 0.02
_K = 20

# The multipliers of each search step. Lambda scales with alpha, to keep its balance with the
# ratings' weights.
_STEPS = (
    {"rank": 0.5},
    {"regularization": 2.5},
    {"regularization": 0.4},
    {"alpha": 2.5, "regularization": 2.5},
    {"alpha": 0.4, "regularization": 0.4},
)

FitMatrix = Callable[[Any, Hyperparameters], MatrixModel]


class _Fold(NamedTuple):
    train: sparse.csr_array
    users: Longs
    held_back: sparse.csr_array  # a row for each of `users`


def improve(
    ratings: sparse.csr_array,
    rule: Hyperparameters,
    free: set[str],
    implicit: bool,
    fit: FitMatrix,
    kept: Hyperparameters | None = None,
) -> Hyperparameters | None:
    """Returns the best hyperparameters found from `rule`, or None if there are too few ratings.

    Only those named in `free` change. `rule` stays unless it is clearly beaten, and so does `kept`,
    the live run's choice, which takes precedence.
    """
    count = int(np.clip(_RATINGS_IN_ALL_FOLDS // ratings.nnz, 1, _MOST_FOLDS))
    folds = [_fold(ratings, number, implicit) for number in range(count)]
    if min(len(fold.users) for fold in folds) < _FEWEST_USERS:
        return None

    @cache
    def merits(settings: Hyperparameters) -> Doubles:
        measure = _ndcg if implicit else _closeness
        return np.concatenate([measure(fit(fold.train, settings), fold) for fold in folds])

    best = rule
    for step in _STEPS:
        if next(iter(step)) not in free:
            continue
        for _ in range(_LONGEST_WALK):
            further = _stepped(best, step, free)
            if merits(further).mean() <= merits(best).mean():
                break
            best = further
    if not _beats(merits(best), merits(rule), _STANDARD_ERRORS):
        best = rule
    if kept and not _beats(merits(best), merits(kept), _STANDARD_ERRORS_OVER_KEPT, _LEAST_GAIN):
        return kept
    return best


def _beats(merits: Doubles, others: Doubles, standard_errors: float, share: float = 0.0) -> bool:
    """Tests whether the mean paired gain exceeds both the noise and `share` of the baseline."""
    gains = merits - others
    noise = standard_errors * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(noise, share * abs(others.mean())))


def _stepped(settings: Hyperparameters, step: dict[str, float], free: set[str]) -> Hyperparameters:
    moved: dict[str, Any] = {key: getattr(settings, key) * step[key] for key in free & set(step)}
    moved = {key: max(1, int(to)) if key == "rank" else rounded(to) for key, to in moved.items()}
    return settings._replace(**moved)


def _fold(ratings: sparse.csr_array, number: int, implicit: bool) -> _Fold:
    """Splits off fold `number`. Folds are disjoint, and every user keeps some training ratings."""
    entries = ratings.tocoo()
    drawn = np.random.default_rng(0).random(entries.nnz) // _HELD_BACK == number
    kept_of_user = np.bincount(entries.row[~drawn], minlength=ratings.shape[0])
    drawn &= kept_of_user[entries.row] > 0

    def part(which: NDArray[np.bool_]) -> sparse.csr_array:
        cells = entries.row[which], entries.col[which]
        return sparse.csr_array((entries.data[which], cells), ratings.shape)

    held_back = part(drawn & (entries.data > 0) if implicit else drawn)
    users = np.flatnonzero(np.diff(held_back.indptr))
    users = users[:: len(users) // _MOST_USERS + 1]
    return _Fold(part(~drawn), users, held_back[users])


def _ndcg(model: MatrixModel, fold: _Fold) -> Doubles:
    lists, _ = model.for_users(fold.users).recommend(fold.train[fold.users], _K)
    lengths = np.array([len(items) for items in lists])
    owners = np.repeat(np.arange(len(lists)), lengths)
    ranks = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
    hits = fold.held_back[owners, np.concatenate(lists)] > 0 if len(owners) else owners > 0
    return ndcg(owners[hits], ranks[hits], np.diff(fold.held_back.indptr), _K)


def _closeness(model: MatrixModel, fold: _Fold) -> Doubles:
    """Returns each user's sum of squared errors, negated so that higher is better."""
    entries = fold.held_back.tocoo()
    errors = model.predict(fold.users[entries.row], entries.col) - entries.data
    return -np.bincount(entries.row, errors**2, len(fold.users)).astype(float)
