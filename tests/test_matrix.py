import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recsys_spark.matrix import MatrixModel, fit
from tests.helpers import ROOT, brute_force_lists, synthetic_ratings


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_fits_the_toy_table(solver):
    toy = pd.read_csv(ROOT / "data/toy.csv")
    users, items = toy["user"] - 1, toy["item"] - 1
    matrix = sparse.coo_array((toy["rating"], (users, items)))
    errors = []
    for seed in range(10):
        model = fit(
            matrix,
            feedback="explicit",
            rank=3,
            regularization=0.01,
            biases=False,
            seed=seed,
            solver=solver,
        )
        predicted = (model.user_factors[users] * model.item_factors[items]).sum(axis=1)
        errors.append(np.sqrt(((predicted - toy["rating"]) ** 2).mean()))
        assert model.losses[-1] == pytest.approx(errors[-1], abs=1e-3)
    assert np.median(errors) < 0.05


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
@pytest.mark.parametrize("regularization", [0, 0.01])
def test_a_rank_above_the_table_size_stays_finite(solver, feedback, regularization):
    matrix = synthetic_ratings(10, 10, seed=0, density=0.5, signed=True)
    model = fit(matrix, rank=15, feedback=feedback, regularization=regularization, solver=solver)
    assert np.isfinite(model.user_factors).all()
    assert np.isfinite(model.item_factors).all()


def test_the_loss_falls_until_the_tolerance_stops_it():
    losses = fit(synthetic_ratings(200, 100, 0), rank=8, iterations=100, tolerance=1e-3).losses
    changes = -np.diff(losses) / losses[:-1]
    assert (changes[:-1] > 1e-3).all()
    assert 0 <= changes[-1] <= 1e-3


def test_recommends_unseen_items():
    matrix = synthetic_ratings(40, 30, 0)
    model = fit(matrix, rank=4)
    scores = model.user_factors @ model.item_factors.T
    items, _ = model.recommend(seen=matrix, k=3)
    assert [row.tolist() for row in items] == brute_force_lists(scores, matrix.toarray() == 0, 3)


@pytest.mark.parametrize(
    ("ratings", "arguments"),
    [([[np.nan]], {}), ([[0]], {}), ([[1]], {"rank": 0}), ([[1]], {"feedback": "stars"})],
)
def test_refuses_bad_arguments(ratings, arguments):
    with pytest.raises(ValueError, match="must"):
        fit(np.array(ratings), **arguments)


@pytest.mark.parametrize(
    "shaped",
    [
        lambda table: table,
        lambda table: table[["user", "item"]],
        lambda table: table.assign(user="u" + table["user"].astype(str)),
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
    ],
    ids=["frame", "pairs", "text ids", "array", "lists"],
)
def test_refuses_a_row_for_each_event(shaped):
    events = shaped(pd.read_csv(ROOT / "data/toy.csv"))
    with pytest.raises(ValueError, match=r"ratings must be a users x items matrix.*coo_array"):
        fit(events, rank=2)
    model = MatrixModel(np.ones((5, 2), "f4"), np.ones((6, 2), "f4"), [], None)
    with pytest.raises(ValueError, match=r"seen must be a users x items matrix.*coo_array"):
        model.recommend(seen=events)


def test_a_dense_or_pivoted_matrix_of_three_items_still_fits():
    stars = np.array([[5, 0, 1], [4, 2, 0], [0, 3, 3], [1, 0, 0], [0, 0, 5], [2, 2, 0]])
    pivoted = pd.DataFrame(stars + 1, columns=pd.Index(["a", "b", "c"], name="item"))
    for matrix in (stars, stars > 0, pivoted):
        assert fit(matrix, rank=2, iterations=1).user_factors.shape == (6, 2)


IN_TASKS = [
    "engine.spark.engine",
    "models.als.alternation",
    "models.als.fold_in",
    "models.als.head_start",
    "models.als.sgd_rounds",
    "models.als.time_aware",
    "models.neighbours.blocks",
    "models.links",
    "models.covisitation_tasks",
    "dataset.activity",
    "dataset.latest",
    "models.lstm.encoder",
    "kernels.half_step",
    "kernels.sparse_top_k",
    "recommend.item_shard",
    "recommend.baskets",
    "recommend.similar_content",
    "recommend.rules.stock",
    "recommend.purchases",
    "recommend.published",
    "recommend.users",
    "recommend.editing",
    "estimator.tasks",
    "publish.exports.redis.writer",
    "evaluation.hits",
    "experiments.moments",
    "experiments.drafting",
    "report.tallies",
    "dataset.events",
    "dataset.event_tables",
    "ingest.packing",
    "two_stage.examples",
    "two_stage.rankers",
    "recommend.rules.boost_step",
    "recommend.rules.explore_step",
    "recommend.rules.fresh_step",
    "recommend.rules.max_per_category_step",
    "recommend.rules.new_items_step",
    "recommend.rules.discount_step",
]


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("matrix, recsys_spark.live", {"pyspark"}),
        ("reader", {"pyspark", "numpy"}),
        (
            ", recsys_spark.".join(IN_TASKS),
            {"pydantic", "typer", "rich", "jinja2", "threadpoolctl"},
        ),
    ],
    ids=["notebooks", "services", "executors"],
)
def test_imports_stay_light(modules, unwanted):
    code = f"import sys, recsys_spark.{modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not unwanted & set(loaded)


def test_defaults_notice_that_a_small_table_has_few_tastes():
    random = np.random.default_rng(0)
    liked = np.arange(400)[:, None] % 5 == np.arange(200) % 5
    seen = random.random(liked.shape) < np.where(liked, 0.25, 0.01)

    def share_liked(model):
        lists, _ = model.recommend(seen, k=10)
        return np.take_along_axis(liked, np.array(lists), 1).mean()

    chosen = fit(seen)
    assert chosen.settings.rank <= 16
    assert share_liked(chosen) > 0.98 > share_liked(fit(seen, rank=64, alpha=1, regularization=0.1))
    assert fit(seen, rank=50, alpha=2).settings[:2] == (50, 2)
