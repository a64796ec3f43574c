"""Fits the behaviours' weights to the target, on the driver, from a sample of users.

A case is one success after a cut-off. Under each behaviour, a user's interest in an item is its
similarity to the items of that behaviour before the cut-off, and the item's own amount of it. A
conditional logistic regression finds the weights under which the successful item stands out from
other items. It controls for popularity, and the configured weights are its prior.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys_spark.kernels.arrays import Doubles, Longs

FEWEST_CASES = 100

_MOST_CASES, _MOST_CASES_OF_A_USER = 10_000, 5
_RANK = 32  # of the item vectors that give the similarities
_OWN_RIVALS, _OTHER_RIVALS = 10, 20  # for each case, from the user's own items and from all items
_PRIOR_SPREAD = 1.0  # the standard deviation of a weight's logarithm around the configured one


class Sample(NamedTuple):
    """Users x items matrices. Every user and item has an amount of some behaviour."""

    amounts: list[sparse.csr_array]  # of each behaviour, before the cut-off
    seen: sparse.csr_array  # the pairs that may be in no list
    successes: sparse.csr_array  # after the cut-off, and not seen


class _Cases(NamedTuple):
    """The arrays are by case and item, with the successful item first, and then by behaviour."""

    similar: Doubles
    own: Doubles
    totals: Doubles  # the user's amounts
    popularity: Doubles
    offsets: Doubles  # these undo the sampling of rivals, and rule out those that can't be listed


def fit_weights(samples: Iterable[Sample], configured: Doubles, seed: int) -> Doubles | None:
    """Takes `samples` until it has enough cases. Returns None if all of them have too few.

    Each weight keeps its sign, and the average event keeps about its size.
    """
    from scipy.optimize import minimize  # slow to import

    random, parts, count = np.random.default_rng(seed), [], 0
    for sample in samples:
        users, wanted = _draw_cases(sample.successes, _MOST_CASES - count, random)
        if len(users):
            parts.append(_cases(sample, users, wanted, random))
        if (count := count + len(users)) == _MOST_CASES:
            break
    if count < FEWEST_CASES:
        return None
    cases = _Cases(*map(np.concatenate, zip(*parts, strict=True)))
    sizes = cases.totals.sum(axis=(0, 1))

    def weights_at(logs: Doubles) -> Doubles:
        weights = configured * np.exp(logs)
        return weights * (np.abs(configured) @ sizes) / (np.abs(weights) @ sizes)

    # The last three numbers are the coefficients of `_loss`.
    def cost(point: Doubles) -> float:
        prior = float(point[:-3] @ point[:-3]) / (2 * _PRIOR_SPREAD**2)
        return (_loss(cases, weights_at(point[:-3]), point[-3:]) + prior) / count

    start = np.append(np.zeros(len(configured)), [1.0, 0.1, 0.1])
    bounds = [(-8, 8)] * len(configured) + [(0, None), (0, None), (None, None)]
    return weights_at(minimize(cost, start, method="L-BFGS-B", bounds=bounds).x[:-3])


def _loss(cases: _Cases, weights: Doubles, coefficients: Doubles) -> float:
    """The negative log-likelihood of each case's first item being the successful one."""
    from scipy.special import logsumexp

    totals = cases.totals @ np.abs(weights) + 1e-12
    own = cases.own @ weights / np.median(totals / np.maximum(cases.totals.sum(axis=2), 1e-12))
    terms = 10 * cases.similar @ weights / totals, np.arcsinh(own), cases.popularity
    scores = np.tensordot(coefficients, terms, 1) + cases.offsets
    return float((logsumexp(scores, axis=1) - scores[:, 0]).sum())


def _draw_cases(
    successes: sparse.csr_array, most: int, random: np.random.Generator
) -> tuple[Longs, Longs]:
    """Returns users and items. A busy user has no more cases than others, on average."""
    users, items = successes.nonzero()
    kept = random.random(len(users)) * np.bincount(users)[users] < _MOST_CASES_OF_A_USER
    chosen = random.permutation(np.flatnonzero(kept))[:most]
    return users[chosen], items[chosen]


def _cases(sample: Sample, users: Longs, wanted: Longs, random: np.random.Generator) -> _Cases:
    touched = sparse.csr_array(sum(map(abs, sample.amounts)) > 0).astype(np.float64)
    counts, size = np.diff(touched.indptr)[users, None], touched.shape[1]
    own = touched.indptr[users, None] + random.integers(counts, size=(len(users), _OWN_RIVALS))
    others = random.integers(size, size=(len(users), _OTHER_RIVALS))
    items = np.column_stack([wanted, touched.indices[own], others])

    def at_items(matrix: sparse.csr_array) -> Doubles:
        return matrix[users.repeat(items.shape[1]), items.reshape(-1)].reshape(items.shape)

    offsets = -np.log(_OWN_RIVALS * at_items(touched) / counts + _OTHER_RIVALS / size)
    is_no_rival = at_items(sample.seen) + at_items(sample.successes) > 0
    offsets[:, 1:][is_no_rival[:, 1:]] = -np.inf
    vectors, amounts = _directions(touched, random), list(map(_damped, sample.amounts))
    own_amounts = np.stack(list(map(at_items, amounts)), axis=2)
    similar = [np.einsum("cr,cir->ci", each[users] @ vectors, vectors[items]) for each in amounts]
    totals = np.column_stack([abs(each).sum(axis=1)[users] for each in amounts])[:, None]
    popularity = np.log(touched.sum(axis=0)[items])
    # An item's similarity to itself is 1, and `own` has that part.
    return _Cases(np.stack(similar, axis=2) - own_amounts, own_amounts, totals, popularity, offsets)


def _damped(amounts: sparse.csr_array) -> sparse.csr_array:
    """Keeps a typical amount as it is, and lets larger ones grow only by their logarithm."""
    damped, typical = amounts.copy(), np.median(np.abs(amounts.data)) if amounts.nnz else 1
    damped.data = np.sign(amounts.data) * typical * np.log2(1 + np.abs(amounts.data) / typical)
    return damped


def _directions(touched: sparse.csr_array, random: np.random.Generator) -> Doubles:
    """Returns a unit vector for each item, from a truncated SVD of the normalised matrix."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    by_user, by_item = (sparse.diags_array((touched.sum(axis=at) + 1) ** -0.5) for at in (1, 0))
    seed, matrix = int(random.integers(2**32)), by_user @ touched @ by_item
    _, values, rows = randomized_svd(matrix, min(_RANK, *matrix.shape), random_state=seed)
    vectors = rows.T * values
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
