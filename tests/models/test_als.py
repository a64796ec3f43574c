from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.recommendation import ALS
from scipy import sparse

from recsys_spark.engine.base import Budget
from recsys_spark.engine.spark.engine import SparkEngine, from_frame
from recsys_spark.engine.spark.resources import shared_folder
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.objective import Objective
from recsys_spark.models.als import head_start, layout
from recsys_spark.models.als.spec import Als
from recsys_spark.models.base import WarmStart
from tests.helpers import (
    ROOT,
    as_on_a_cluster,
    dense_half_step,
    encoded,
    on_engine,
    synthetic_ratings,
    vectors_of,
    with_shared_limit,
)

RATINGS = synthetic_ratings(300, 200, seed=0, signed=True)
VECTOR_BYTES = 64
PLAIN = {"rank": 8, "iterations": 3, "alpha": 2, "regularization": 0.1, "biases": False}


@pytest.fixture(scope="module")
def data(spark):
    return encoded(spark, RATINGS)


def factors(data, workspace, start=None, **settings):
    config = Als(**PLAIN | settings)
    if start:
        config = config.model_copy(update={"warm_iterations": config.iterations})
        workspace = replace(
            workspace, warm_start=WarmStart("", config.model_dump(), from_frame(start))
        )
    with config.trained(data, workspace) as model:
        return vectors_of(model.user_embeddings), vectors_of(model.item_embeddings), model.summary


def scores(*arguments, **settings):
    users, items, _ = factors(*arguments, **settings)
    return users @ items.T


@pytest.mark.parametrize("room", [None, 100], ids=["shared", "shuffled"])
def test_a_head_start_on_a_sample_beats_as_many_cold_iterations(
    spark, data, workspace, monkeypatch, room
):
    def losses(**settings):
        summary = factors(sized, workspace, feedback="implicit", **settings)[2]
        return summary["losses"], summary.get("sample_iterations")

    sized = with_shared_limit(data, room * VECTOR_BYTES) if room else data
    cold, _ = losses(iterations=2)
    monkeypatch.setattr(head_start, "_FEWEST_USERS", 200)
    monkeypatch.setattr(head_start, "_SAMPLED_USERS", 150)
    started, on_the_sample = losses(iterations=5)
    assert (len(started), on_the_sample) == (2, 3) and started[1] < started[0] < cold[0]
    assert started[1] < cold[1] and losses(iterations=5, exchange="broadcast")[1] is None


def test_a_head_start_samples_users_from_the_whole_range_of_ids(data, monkeypatch):
    monkeypatch.setattr(head_start, "_SAMPLED_USERS", data.users.size // 4)
    sample = head_start.sample_of(data)
    every, some = (each.histories.collect().sort_by("index") for each in (data, sample))
    assert some["index"].to_pylist() == list(range(sample.users.size))
    assert some["items"].to_pylist() == every["items"].to_pylist()[::4]


@pytest.fixture(scope="module")
def movielens(spark, datasets):
    """Stars less 2, so that some ratings are negative and some zero."""
    table = pd.read_csv(datasets / "movielens-small/train.csv")
    users, items = (pd.factorize(table[name])[0] for name in ("userId", "movieId"))
    rows = zip(users.tolist(), items.tolist(), (table["rating"] - 2).tolist(), strict=True)
    frame = spark.createDataFrame(rows, "user int, item int, rating float").cache()
    return frame, encoded(spark, sparse.coo_array((table["rating"] - 2, (users, items))))


@pytest.mark.parametrize("feedback", ["explicit", "implicit"])
@pytest.mark.slow
def test_matches_mllib_from_its_first_factors(movielens, workspace, feedback):
    frame, data = movielens
    shared = {"rank": 10, "alpha": 2.0, "seed": 3}
    blocks = {"numUserBlocks": 2, "numItemBlocks": 2}
    mllib = ALS(**shared, **blocks, regParam=0.1, implicitPrefs=feedback == "implicit")
    start = mllib.setMaxIter(0).fit(frame).userFactors.withColumnRenamed("id", "index")
    oracle = mllib.setMaxIter(5).fit(frame)
    for exchange in ("broadcast", "shuffle"):
        settings = {"feedback": feedback, "exchange": exchange, "solver": "cholesky"}
        users, items, _ = factors(data, workspace, start, **shared, **settings, iterations=5)
        assert abs(users - vectors_of(oracle.userFactors)).max() < 1e-3
        assert abs(items - vectors_of(oracle.itemFactors)).max() < 1e-3


@pytest.mark.slow
def test_long_rows_and_plain_lambda_equal_dense_solves(spark, workspace, monkeypatch):
    monkeypatch.setattr(layout, "SHORTEST_LONG_ROW", 1)
    ratings = synthetic_ratings(300, 40, seed=0, density=0.03, signed=True).toarray()
    ratings[:, [0, 1, 30]] = np.random.default_rng(0).choice([-1, 1, 2], (300, 3))
    ratings[0] = 1
    ratings = sparse.csr_array(ratings)
    data, config = encoded(spark, ratings), Als(exchange="shuffle", blocks=4)
    _, planned = layout.plan(data, 8, config.exchange, config.blocks)
    assert planned.long_rows.tolist() == [0, 1, 30]
    first = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    start = spark.createDataFrame(enumerate(first.tolist()), "index int, features array<float>")

    settings = {"solver": "cholesky", "regularization_scaling": "none", "iterations": 1}
    users, items, _ = factors(data, workspace, start, exchange="shuffle", blocks=4, **settings)

    objective = Objective(True, 0.1, 2, scale_by_count=False)
    assert items == pytest.approx(dense_half_step(ratings.T, first, objective), abs=1e-4)
    assert users == pytest.approx(dense_half_step(ratings, items, objective), abs=1e-3)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.slow
def test_blocks_and_row_order_change_no_digit_and_the_exchange_little(
    spark, data, workspace, solver
):
    expected = scores(data, workspace, solver=solver)
    reordered = encoded(spark, RATINGS, np.random.default_rng(0).permutation(RATINGS.nnz))
    assert np.array_equal(scores(reordered, workspace, solver=solver), expected)

    for blocks in (1, 5):
        assert np.array_equal(scores(data, workspace, solver=solver, blocks=blocks), expected)

    shuffled = scores(data, workspace, solver=solver, blocks=5, exchange="shuffle")
    if solver == "cholesky":
        assert abs(shuffled - expected).max() < 1e-3
    tops = (np.argsort(-each, kind="stable")[:, :20] for each in (shuffled, expected))
    assert np.mean([len(set(a) & set(b)) / 20 for a, b in zip(*tops, strict=True)]) >= 0.98


@pytest.mark.parametrize("exchange", ["broadcast", "shuffle"])
@pytest.mark.slow
def test_mapped_files_change_nothing_and_are_removed(spark, data, workspace, exchange):
    settings, folder = {"exchange": exchange, "iterations": 2}, shared_folder(spark.sparkContext)
    before = set(folder.rglob("*.npy"))
    mapped = scores(data, workspace, **settings)
    assert set(folder.rglob("*.npy")) == before
    with as_on_a_cluster(spark):
        unmapped = on_engine(data, SparkEngine(spark))
        assert np.array_equal(scores(unmapped, workspace, **settings), mapped)


@pytest.mark.parametrize("shuffled", ["users", "items"])
@pytest.mark.slow
def test_one_shuffled_side_survives_a_checkpoint(spark, workspace, shuffled):
    data = encoded(spark, RATINGS if shuffled == "users" else RATINGS.T)
    limited = with_shared_limit(data, 250 * VECTOR_BYTES)
    users, items, summary = factors(limited, workspace, iterations=7)
    assert [side for side in ("users", "items") if summary[side]["exchange"] == "shuffle"] == [
        shuffled
    ]
    assert users @ items.T == pytest.approx(scores(data, workspace, iterations=7), abs=1e-3)


@pytest.mark.slow
def test_more_blocks_than_users(spark, workspace):
    data = encoded(spark, synthetic_ratings(4, 6, seed=0, density=0.5))
    settings = {"rank": 15, "solver": "cholesky", "iterations": 2}
    many = scores(data, workspace, blocks=9, exchange="shuffle", **settings)
    assert many == pytest.approx(scores(data, workspace, blocks=1, **settings), abs=1e-3)


def test_the_tolerance_stops_early_and_rmse_is_true(data, workspace):
    users, items, summary = factors(
        data, workspace, feedback="explicit", iterations=50, tolerance=0.05
    )
    entries = RATINGS.tocoo()
    errors = (users[entries.row] * items[entries.col]).sum(axis=1) - entries.data
    assert 2 < summary["iterations"] < 50
    assert summary["losses"][-1] == pytest.approx(np.sqrt((errors**2).mean()), 1e-4)


def test_overflow_is_an_error(spark, workspace):
    data = encoded(spark, synthetic_ratings(5, 5, seed=0) * 1e35)
    with pytest.raises(ConfigError, match="overflowed"):
        factors(data, workspace, alpha=1e9)


@pytest.mark.slow
def test_100_iterations_need_no_setting_and_leave_nothing_cached(spark, data, workspace):
    cached = set(spark.sparkContext._jsc.getPersistentRDDs())
    shuffled = scores(data, workspace, iterations=100, exchange="shuffle")
    assert shuffled == pytest.approx(scores(data, workspace, iterations=100), abs=1e-2)
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= cached


@pytest.mark.slow
def test_fits_the_toy_table(spark, workspace):
    toy = pd.read_csv(ROOT / "data/toy.csv")
    at = toy["user"] - 1, toy["item"] - 1
    data = encoded(spark, sparse.coo_array((toy["rating"], at)))
    settings = {"feedback": "explicit", "rank": 3, "regularization": 0.01, "iterations": 10}
    errors = [scores(data, workspace, seed=s, **settings)[at] - toy["rating"] for s in range(10)]
    assert np.median(np.sqrt(np.square(errors).mean(axis=1))) < 0.05


def test_blocks_share_the_work_despite_an_item_that_everyone_saw(spark, workspace):
    matrix = synthetic_ratings(400, 100, seed=1, density=0.05).tolil()
    matrix[:, [0]] = 1
    data = encoded(spark, matrix)
    _, items = layout.plan(data, 8, "auto", 4)
    work = np.add.reduceat((matrix.toarray() != 0).sum(axis=0) + 16, items.bounds[:-1])
    assert len(work) == 4
    assert work.max() < 1.15 * work.mean()


def test_block_counts_keep_received_vectors_within_the_budget():
    budget = Budget(task_bytes=2**30, shared_bytes=2**28, parallel_tasks=100)
    blocks = layout.block_count(5 * 10**9, (10**6, False), (10**8, True), 256, budget)
    assert blocks % 100 == 0
    assert 2**28 < 5e9 / blocks * 256 < 2**29


@pytest.mark.parametrize(
    "settings",
    [
        {"feedback": "explicit", "biases": True, "exchange": "shuffle"},
        {"feedback": "implicit", "biases": True, "nonnegative": True},
    ],
    ids=["explicit biases, shuffled", "implicit biases, non-negative"],
)
@pytest.mark.slow
def test_with_extra_terms_the_loss_never_rises_and_is_the_objective(data, workspace, settings):
    users, items, summary = factors(data, workspace, solver="cholesky", iterations=5, **settings)

    losses, dense, entries = (
        summary.get("objectives", summary["losses"]),
        RATINGS.toarray(),
        RATINGS.tocoo(),
    )
    scores, counted = users @ items.T, np.zeros(RATINGS.shape)
    if settings["feedback"] == "explicit":
        counted[entries.coords] = 1
        error = (counted * (scores - dense) ** 2).sum()
    else:
        counted, error = dense > 0, ((1 + 2 * abs(dense)) * (scores - (dense > 0)) ** 2).sum()
        assert min(users[:, :8].min(), items[:, :8].min()) == 0
    ridge = counted.sum(1) @ (users[:, :8] ** 2).sum(1) + counted.sum(0) @ (items[:, :8] ** 2).sum(
        1
    )
    biases = (users[:, 8] ** 2).sum() + ((items[:, 9] - summary["global_bias"]) ** 2).sum()
    assert (np.diff(losses) < 0).all()
    assert losses[-1] == pytest.approx((error + 0.1 * ridge + 5 * biases) / RATINGS.nnz, rel=2e-3)
