import numpy as np
import pytest

from recsys_spark.errors import ConfigError
from recsys_spark.kernels.objective import Csr, Objective, initial_vectors
from recsys_spark.matrix import fit
from recsys_spark.models.als import sgd_rounds
from recsys_spark.models.als.blocks import InBlock, Solved
from recsys_spark.models.als.spec import Als
from tests.helpers import config_of, encoded, synthetic_ratings, vectors_of

RATINGS = synthetic_ratings(50, 30, seed=0, density=0.4)
EXPLICIT = {"feedback": "explicit", "rank": 3, "regularization": 0.2}


@pytest.fixture(scope="module")
def data(spark):
    return encoded(spark, RATINGS)


def fitted(data, workspace, **settings):
    with Als(**EXPLICIT | settings).trained(data, workspace) as model:
        return vectors_of(model.user_embeddings), vectors_of(model.item_embeddings), model.summary


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"biases": False, "nonnegative": True, "regularization_scaling": "none"}]
)
def test_the_loss_is_the_dense_objective(data, workspace, settings):
    how = {"solver": "sgd", "blocks": 2, "epochs": 6}
    users, items, summary = fitted(data, workspace, **how, **settings)

    dense, has_biases = RATINGS.toarray(), not settings
    error = np.square(users @ items.T - dense)[dense != 0].sum()
    counts = [(dense != 0).sum(axis) if has_biases else 1 for axis in (1, 0)]
    sizes = (np.square(side[:, :3]).sum(axis=1) for side in (users, items))
    penalty = 0.2 * sum((size * count).sum() for size, count in zip(sizes, counts, strict=True))
    if has_biases:
        penalty += 5 * (np.square(users[:, 3]).sum() + len(items) * items[:, 4].var())
    assert has_biases or min(users.min(), items.min()) >= 0
    assert summary["losses"][-1] == pytest.approx(np.sqrt(error / RATINGS.nnz), rel=1e-5)
    assert summary["objectives"][-1] == pytest.approx((error + penalty) / RATINGS.nnz, rel=1e-5)


@pytest.mark.slow
def test_it_is_seeded_and_takes_more_blocks_than_items(spark, workspace):
    data = encoded(spark, synthetic_ratings(40, 2, seed=0, density=0.7))
    first, second = (fitted(data, workspace, solver="sgd", blocks=3, epochs=1) for _ in "ab")
    np.testing.assert_array_equal(first[0], second[0])


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_rounds_reach_the_objective_of_als_on_any_scale(scale, nonnegative):
    matrix, rows = scale * RATINGS, Csr.from_scipy(scale * RATINGS)
    objective = Objective(False, 0.2 * scale, nonnegative=nonnegative)
    step = sgd_rounds.Step(objective, 3, 0.2, matrix.data.mean(), 0, (0,))
    first = objective.first_user_vectors(initial_vectors(np.arange(50) + 99, 3, 0))
    records = {InBlock: [InBlock(rows)], Solved: [Solved(first, None)]}
    counts = np.bincount(rows.indices)
    state = *sgd_rounds.first_users(step, 0, records), sgd_rounds.first_stratum(step, (0, counts))
    for epoch in range(300):
        records |= {type(each): [each] for each in state}
        state = sgd_rounds.one_round(step._replace(seed=(epoch,)), 0, records)

    def whole(users, items):
        error = np.square(users @ items.T - matrix.toarray())[matrix.toarray() != 0].sum()
        sizes = np.square(users).sum(1) @ np.diff(rows.indptr) + np.square(items).sum(1) @ counts
        return error + 0.2 * scale * sizes

    settings = EXPLICIT | {"regularization": 0.2 * scale, "nonnegative": nonnegative}
    als = fit(matrix, **settings, biases=False, iterations=100)
    by_sgd = whole(*(each.state.vectors for each in state))
    assert by_sgd == pytest.approx(whole(als.user_factors, als.item_factors), rel=0.02)


def test_a_diverging_loss_and_implicit_feedback_are_refused(data, workspace):
    with pytest.raises(ConfigError, match="diverged"):
        fitted(data, workspace, solver="sgd", learning_rate=1e5)
    with pytest.raises(ValueError, match="every pair without a rating"):
        config_of(model={"solver": "sgd"})
