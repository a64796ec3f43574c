"""Biases, time and bounds, against SciPy's least squares on the objective written out in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from recsys_spark.kernels import long_rows
from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.half_step import half_step
from recsys_spark.kernels.objective import Csr, Objective, gramian
from recsys_spark.models.als.fold_in import ItemSide
from tests.helpers import synthetic_ratings

MEAN, RIDGE = 0.7, 5.0
ranks, seeds = st.sampled_from([1, 3, 15, 17]), st.integers(0, 1000)


@st.composite
def objectives(draw):
    nonnegative, biased = draw(st.sampled_from([(False, True), (True, False), (True, True)]))
    plain = draw(st.booleans()), draw(st.sampled_from([0.05, 2.0])), 3.0, draw(st.booleans())
    rank = draw(ranks)
    objective = Objective(*plain, nonnegative, Biases(rank, RIDGE) if biased else None)
    return objective.for_side(draw(st.booleans()), MEAN), rank


def least_squares(design, targets, weights, ridges, priors, lower):
    """The solution and its loss."""
    a = np.vstack([design * np.sqrt(weights)[:, None], np.diag(np.sqrt(ridges))])
    b = np.concatenate([targets * np.sqrt(weights), np.sqrt(ridges) * priors])
    x = lsq_linear(a, b, (lower, np.inf), "bvls", tol=1e-14).x
    return x, ((a @ x - b) ** 2).sum()


def dense_solve(row, y, other_bias, objective):
    """One row's factors, then its bias if it has one."""
    ratings, rank, biases = row.toarray()[0], y.shape[1], objective.biases
    weights, targets, n = np.isin(np.arange(len(y)), row.indices) * 1.0, ratings, row.nnz
    if objective.implicit:
        weights, targets, n = 1 + objective.alpha * abs(ratings), ratings > 0, (ratings > 0).sum()
    ridges = [objective.regularization * (n if objective.scale_by_count else 1)] * rank
    lower = [0 if objective.nonnegative else -np.inf] * rank
    if not biases:
        return least_squares(y, targets * 1.0, weights, ridges, np.zeros(rank), lower)
    priors = [*[0] * rank, 0 if biases.solving_users else MEAN]
    design = np.column_stack([y, np.ones(len(y))])
    return least_squares(
        design, targets - other_bias, weights, [*ridges, RIDGE], priors, [*lower, -np.inf]
    )


def solve(rows, vectors, objective, solver="cholesky", previous=None, days=None):
    sources = FixedFactors([vectors[:7], vectors[7:]], gramian(vectors), len(vectors), objective, 1)
    return half_step(Csr.from_scipy(rows), sources, previous, objective, solver, days=days)


@given(objectives(), seeds, st.sampled_from(["cg", "cholesky", "shares"]))
def test_biases_and_bounds_equal_a_dense_solve(case, seed, solver):
    (objective, rank), random = case, np.random.default_rng(seed)
    matrix = synthetic_ratings(4, 60, seed, signed=True)
    y, bias, ones = (
        random.normal(size=(60, rank)) / 2,
        random.normal(size=(60, 1)),
        np.ones((60, 1)),
    )
    of_users = objective.biases and objective.biases.solving_users
    side_tables = ([ones, bias] if of_users else [bias, ones]) if objective.biases else []
    vectors = np.hstack([y, *side_tables], dtype=np.float32)

    if solver == "shares":
        shares = (
            long_rows.partial_equations(vectors, r.indices, r.data, objective)
            for r in rows_of(matrix)
        )
        solved, losses = zip(
            *(long_rows.solve(s, gramian(vectors), objective) for s in shares), strict=True
        )
        solved, loss = np.array(solved), np.sum(losses)
    else:
        solved = None
        for _ in range(100 if solver == "cg" else 1):
            solved, parts = solve(matrix, vectors, objective, solver, solved)
        loss = sum(parts)

    expected = [dense_solve(row, y, bias[:, 0], objective) for row in rows_of(matrix)]
    if objective.biases:
        assert (solved[:, rank + of_users] == 1).all()
        solved = np.delete(solved, rank + of_users, axis=1)
    assert solved == pytest.approx(np.array([x for x, _ in expected]), abs=2e-3)
    assert loss == pytest.approx(sum(each for _, each in expected), rel=1e-3)


def rows_of(matrix):
    return [matrix[[row]] for row in range(matrix.shape[0])]


@given(ranks, seeds)
def test_time_equals_a_dense_solve_on_both_sides(k, seed):
    random, matrix = np.random.default_rng(seed), synthetic_ratings(12, 20, seed, density=0.4)
    days = random.integers(20_000, 20_400, matrix.nnz)
    timed = matrix.copy()
    timed.data = days.astype(np.float32)
    objective = Objective(False, 0.1, biases=Biases(k, RIDGE, Timeline(20_200.0, 100.0)))
    items = random.normal(size=(20, k + 3)).astype(np.float32)
    items[:, k] = 1

    users, user_loss = solve(matrix, items, objective, days=timed.data)
    item_side = objective.for_side(False, MEAN)
    new_items, _ = solve(matrix.T.tocsr(), users, item_side, days=timed.T.tocsr().data)

    # As docs/reference/algorithm.md writes it.
    u, i, r = matrix.tocoo().row, matrix.indices, matrix.data
    d = np.concatenate(
        [np.tanh((t - t.mean()) / (t.std() + 30)) for t in np.split(days, matrix.indptr[1:-1])]
    )
    e, y = 0.5 * np.tanh((days - 20_200) / 130), items[i, :k]
    design = np.column_stack([y, d[:, None] * y, np.ones_like(d), d])
    rest, total = r - items[i, k + 1] - e * items[i, k + 2], 0
    for user in range(12):
        n, own = (u == user).sum(), u == user
        ridges = [*[0.1 * n] * 2 * k, RIDGE, RIDGE]
        x, loss = least_squares(design[own], rest[own], np.ones(n), ridges, 0, -np.inf)
        assert users[user, [*range(k), *range(k + 3, 2 * k + 3), k, k + 2]] == pytest.approx(
            x, abs=1e-3
        )
        total += loss
    assert sum(user_loss) == pytest.approx(total, rel=1e-3)
    taste = users[u, :k] + d[:, None] * users[u, k + 3 : -2]
    design, rest = (
        np.column_stack([taste, np.ones_like(e), e]),
        r - users[u, k] - d * users[u, k + 2],
    )
    for item, column in enumerate(rows_of(timed.T.tocsr())):
        n, own = (i == item).sum(), i == item
        how = [*[0.1 * n] * k, RIDGE, RIDGE], [*[0] * k, MEAN, 0], -np.inf
        x, _ = least_squares(design[own], rest[own], np.ones(n), *how)
        share = long_rows.partial_equations(users, column.indices, r[own], item_side, column.data)
        for found in (new_items[item], long_rows.solve(share, gramian(users), item_side)[0]):
            assert np.delete(found, k) == pytest.approx(x, abs=1e-3)


@given(objectives(), seeds)
def test_contributions_add_up_to_the_exact_score(case, seed):
    (objective, rank), random = case, np.random.default_rng(seed)
    objective, row = objective.for_side(True), synthetic_ratings(3, 40, seed, signed=True)[[0]]
    y, bias = random.normal(size=(40, rank)) / 2, random.normal(size=(40, 1))
    vectors = np.hstack([y, np.ones((40, 1)), bias] if objective.biases else [y], dtype=np.float32)

    parts, baseline = ItemSide(vectors, objective, 0).contributions(row.indices, row.data, 5)

    x, _ = dense_solve(row, y, bias[:, 0], objective)
    score = x[:rank] @ y[5] + (x[rank] + bias[5, 0] if objective.biases else 0)
    assert parts.sum() + baseline == pytest.approx(score, abs=1e-3)
    if objective.biases and not objective.implicit:
        assert baseline == pytest.approx(bias[5, 0], abs=1e-3)
