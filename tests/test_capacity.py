"""Settings that need all items in one broadcast are refused early."""

import pytest

from recsys_spark.config.loading import load_config
from recsys_spark.engine.base import Budget
from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.errors import ConfigError
from recsys_spark.models.als.hyperparameters import Hyperparameters
from recsys_spark.models.als.in_memory import InMemoryAls
from recsys_spark.pipeline import preflight, runner
from recsys_spark.pipeline.capacity import settings_that_need_one_shard
from recsys_spark.runs import models
from tests.helpers import config_of, read_table
from tests.recommend.grocer import ITEMS, Grocer

ALS = {"name": "als", "rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 1}
TO_LISTS = ["ingest", "encode", "train", "recommend"]
CAP = {"max_per_category": {"count": 2}}
REFUSAL = r"one broadcast for recommend.max_per_category, and they take \d+\. Give .* more memory"


@pytest.fixture
def grocer(tmp_path):
    return Grocer(tmp_path)


@pytest.fixture
def room_for(monkeypatch):
    """Limits a broadcast to the grocer's items with so many factors, less any bytes `short`."""

    def limit(width, short=0):
        budget = Budget(2**30, ITEMS * (100 + 4 * width) - short, 2)
        monkeypatch.setattr(SparkEngine, "budget", budget)

    return limit


@pytest.fixture
def problem_of(spark, job_file, monkeypatch):
    monkeypatch.setattr(preflight, "_check_executors", lambda *_: None)
    return lambda job: preflight.check_all(spark, load_config([job_file(job)])).get("capacity")


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_: pytest.fail(f"{name} was reached"))


def test_the_settings_are_named_where_the_config_gives_them():
    assert settings_that_need_one_shard(config_of(recommend={"sink_after": 2})) == []
    boost = {"boost": {"path": "b.csv", "column": "id"}}
    config = config_of(
        recommend=boost, lists={"again": {"only_seen": True}, "more": {"leave_out": "main"}}
    )
    assert settings_that_need_one_shard(config) == [
        "recommend.boost",
        "lists.more.leave_out",
        "lists.again.only_seen",
    ]


def test_check_counts_the_items_that_a_first_run_would_have(grocer, room_for, problem_of, tmp_path):
    grocer.log.loc[len(grocer.log)] = "u1", "rare", grocer.log["time"].max(), "b"
    job = grocer.job() | {"model": ALS, "recommend": CAP}
    room_for(4)

    assert "one broadcast for recommend.max_per_category" in (problem_of(job) or "")
    assert problem_of(job | {"filters": {"min_users_per_item": 2}}) is None
    assert not list(tmp_path.glob("out/runs/*"))


@pytest.mark.parametrize("model", [ALS, pytest.param({"name": "als"}, marks=pytest.mark.slow)])
def test_a_factor_model_is_refused_before_training(grocer, room_for, run_job, monkeypatch, model):
    room_for(4, short=1)
    forbid(monkeypatch, models, "train_main")

    with pytest.raises(ConfigError, match=REFUSAL):
        run_job(grocer.job() | {"model": model, "recommend": CAP})


def test_a_sparse_model_is_refused_before_any_ranker(grocer, room_for, run_job, monkeypatch):
    room_for(4)
    forbid(monkeypatch, runner, "train_rankers")

    with pytest.raises(ConfigError, match=REFUSAL):
        run_job(grocer.job() | {"model": {"name": "item_cf"}, "recommend": CAP})


@pytest.mark.slow
def test_an_automatic_rank_that_just_fits_is_not_refused(
    grocer, room_for, run_job, problem_of, monkeypatch
):
    monkeypatch.setattr(InMemoryAls, "auto_tune", lambda *_: Hyperparameters(8, 2.0, 0.1))
    job = grocer.job() | {"model": {"name": "als", "iterations": 1}, "recommend": CAP}

    room_for(8)
    assert problem_of(job) is None
    assert run_job(job, stages=TO_LISTS).manifest.model["rank"] == 8
    room_for(8, short=1)
    assert problem_of(job)


@pytest.mark.slow
def test_carousels_and_stores_work_in_shards(grocer, room_for, run_job, problem_of):
    availability = grocer.rules()["availability"] | {"without_store": "everywhere"}
    job = grocer.job() | {"model": ALS, "lists": {"cheap": {"where": "price <= 7"}}}
    job["recommend"] = {"k": 5, "availability": availability, "similar_items": 3}
    whole = run_job(job, stages=TO_LISTS)
    room_for(4, short=1)

    split = run_job(job, stages=TO_LISTS)

    assert problem_of(job) is None
    tables = "recommendations", "lists/cheap", "fallbacks/cheap", "by_store/main", "similar"
    for table in tables:
        ours, expected = (read_table(run, table).iloc[:, :2].map(list) for run in (split, whole))
        assert sorted(ours.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
