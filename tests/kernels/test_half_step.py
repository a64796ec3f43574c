import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys_spark.kernels import long_rows
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.half_step import half_step
from recsys_spark.kernels.objective import Csr, Objective, gramian, initial_vectors
from tests.helpers import dense_half_step, synthetic_ratings

objectives = st.builds(
    Objective,
    implicit=st.booleans(),
    regularization=st.sampled_from([0.05, 1.0]),
    alpha=st.sampled_from([0.0, 1.0, 20.0]),
    scale_by_count=st.booleans(),
)
ranks = st.sampled_from([1, 3, 16, 17, 40])
seeds = st.integers(0, 1000)


def problem(rank, seed, users=25):
    matrix = synthetic_ratings(users, 90, seed, signed=True)
    return matrix, initial_vectors(np.arange(90), rank, seed)


def solve(matrix, vectors, objective, solver, previous=None, threads=1):
    sources = FixedFactors(
        [vectors[:7], vectors[7:]], gramian(vectors), len(vectors), objective, threads
    )
    return half_step(Csr.from_scipy(matrix), sources, previous, objective, solver, threads)


def dense_error(matrix, x, y, objective):
    scores, entries = x.astype(float) @ y.T, matrix.tocoo()
    at = entries.row, entries.col
    if not objective.implicit:
        return ((scores[at] - entries.data) ** 2).sum()
    confidence, preference = np.ones_like(scores), np.zeros_like(scores)
    confidence[at] += objective.alpha * abs(entries.data)
    preference[at] = entries.data > 0
    return (confidence * (scores - preference) ** 2).sum()


@given(objectives, ranks, seeds)
def test_cholesky_equals_a_dense_solve(objective, rank, seed):
    matrix, vectors = problem(rank, seed)
    solved, _ = solve(matrix, vectors, objective, "cholesky")
    assert solved == pytest.approx(dense_half_step(matrix, vectors, objective), abs=5e-4)


@given(objectives, ranks, seeds)
@pytest.mark.slow
def test_conjugate_gradient_descends_to_the_dense_solve(objective, rank, seed):
    matrix, vectors = problem(rank, seed)
    solved, losses = None, []
    for _ in range(150):
        solved, loss = solve(matrix, vectors, objective, "cg", solved)
        losses.append(sum(loss))
    assert solved == pytest.approx(dense_half_step(matrix, vectors, objective), abs=5e-3)
    assert np.diff(losses).max() <= 1e-5 * losses[0]


@given(objectives, ranks, seeds, st.sampled_from(["cg", "cholesky"]))
def test_the_reported_error_is_that_of_the_new_vectors(objective, rank, seed, solver):
    matrix, vectors = problem(rank, seed)
    solved, loss = solve(matrix, vectors, objective, solver)
    assert loss.error == pytest.approx(dense_error(matrix, solved, vectors, objective), 1e-3, 1e-2)


@given(objectives, ranks, seeds)
def test_shares_of_a_long_row_add_up_to_its_solution(objective, rank, seed):
    matrix, vectors = problem(rank, seed, users=1)
    first, second = (
        long_rows.partial_equations(vectors, matrix.indices[part], matrix.data[part], objective)
        for part in (slice(30), slice(30, None))
    )
    solved, loss = long_rows.solve(first.plus(second), gramian(vectors), objective)
    assert solved == pytest.approx(dense_half_step(matrix, vectors, objective)[0], abs=1e-4)
    assert loss.error == pytest.approx(dense_error(matrix, solved[None], vectors, objective), 1e-3)


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_a_row_without_a_positive_rating_is_zero_even_with_singular_equations(solver):
    matrix = sparse.csr_array(([-1, 0], ([0, 1], [2, 3])), shape=(3, 8), dtype=np.float32)
    vectors, previous = initial_vectors(np.arange(8), 15, 0), np.ones((3, 15), np.float32)
    solved, _ = solve(matrix, vectors, Objective(True, 0.1), solver, previous)
    assert not solved.any()


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_threads_change_nothing(solver):
    matrix, vectors = problem(8, 0, users=3000)
    alone, together = (
        solve(matrix, vectors, Objective(True, 0.1), solver, threads=threads) for threads in (1, 3)
    )
    assert np.array_equal(alone[0], together[0])


def test_a_first_vector_depends_on_its_key_and_the_seed_alone():
    keys = np.arange(-1500, 1500)
    vectors = initial_vectors(keys, 8, seed=1)
    assert np.array_equal(initial_vectors(keys[::-7], 8, seed=1), vectors[::-7])
    assert abs((vectors * initial_vectors(keys, 8, seed=2)).sum(axis=1).mean()) < 0.03
    assert vectors.T @ vectors / len(keys) == pytest.approx(np.eye(8) / 8, abs=0.01)
