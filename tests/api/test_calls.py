"""The job as functions."""

import logging
import re
import signal
from contextlib import chdir
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest

import recsys_spark
from recsys_spark import ml
from recsys_spark.errors import ConfigError, Held, InputError
from tests.helpers import ROOT, daily_log, invoke, write

pytestmark = pytest.mark.slow

ZONE = "spark.sql.session.timeZone"
MODEL = {"name": "als", "rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 3}


def state_of(spark):
    context, loggers = spark.sparkContext, map(logging.getLogger, ("", "py4j", "recsys_spark"))
    return {
        "settings": dict(map(tuple, spark.sql("set").collect())),
        "cached": set(context._jsc.getPersistentRDDs()),
        "tables": spark.sql("show views").collect(),
        "checkpoints": context.getCheckpointDir(),
        "logging": [(each.level, list(each.handlers)) for each in loggers],
        "interrupt": signal.getsignal(signal.SIGINT),
    }


def as_lists(table):
    return {row["user"]: row["items"] for row in table.collect()}


@pytest.fixture
def job(tmp_path):
    return {"source": daily_log(tmp_path), "model": MODEL, "output": {"path": tmp_path / "api"}}


@pytest.mark.main_job
def test_run_leaves_the_session_as_it_was_and_gives_the_command_s_lists(
    spark, job, job_file, tmp_path, capsys, request
):
    job["model"] = MODEL | {"exchange": "shuffle", "iterations": 6}
    job["source"]["timezone"], job["lists"] = "Asia/Tokyo", {"again": {"only_seen": True}}
    events = spark.read.parquet(job["source"]["path"]).cache()
    request.addfinalizer(events.unpersist)
    events.count()
    before = state_of(spark)

    result = recsys_spark.run([job, {"source": {"path": "unread"}}], events=events)
    ml.ALS(ratingCol="", maxIter=1).fit(events).recommendForAllUsers(1).count()

    after = state_of(spark)
    assert after | {"cached": before["cached"]} == before  # Spark may free others' old blocks
    assert after["cached"] <= before["cached"] and events.storageLevel.useMemory
    assert invoke(capsys, "run", job_file({k: v for k, v in job.items() if k != "output"}))[0] == 0
    of_command = recsys_spark.open_run(tmp_path / "out", spark=spark)
    for name in ("main", "again"):
        assert as_lists(result.lists[name]) == as_lists(of_command.lists[name])
    assert result.list_of(7) == as_lists(of_command.recommendations)["7"]
    assert result.date == date(2026, 3, 16) and result.metrics["served"].notna().all()
    assert result.run_id in result._repr_html_() and "<html" not in result._repr_html_()


def test_events_are_read_under_the_caller_s_settings(spark, job, tmp_path, request):
    """A CSV's times are parsed when it is read, in whatever time zone the session has then."""
    request.addfinalizer(partial(spark.conf.set, ZONE, spark.conf.get(ZONE)))
    spark.conf.set(ZONE, "Asia/Tokyo")
    file = write(
        tmp_path / "log.csv",
        "a,x,2026-03-16 01:00:00\nb,x,2026-03-16 01:00:00\nb,y,2026-03-16 01:00:00",
    )
    events = spark.read.csv(file, "who string, what string, time timestamp")
    job["source"] = {"user": "who", "item": "what", "time": "time"}

    result = recsys_spark.run(job, events=events)

    assert result.date == date(2026, 3, 15) and not events.storageLevel.useDisk
    assert result.model.transform(events).where("not isnan(prediction)").count() == 3


def test_a_stored_model_answers_by_real_ids(spark, job):
    result = recsys_spark.run(job, spark)
    best = result.recommendations.where("user = '90'").first()
    pairs = [(90, int(item)) for item in best["items"][:3]] + [(900, 1)]
    pairs = spark.createDataFrame(pairs, "user int, item int")

    for model in (
        result.model,
        ml.ALSModel.load(f"{job['output']['path']}/runs/{result.run_id}/model"),
    ):
        scores = [row[2] for row in model.transform(pairs).orderBy("prediction").collect()]
        np.testing.assert_allclose(scores, [*best["scores"][2::-1], np.nan], rtol=1e-5)


def test_failures_are_typed_errors(spark, job):
    before = state_of(spark)["settings"]
    with pytest.raises(ConfigError, match=r"unknown key model\.rnak"):
        recsys_spark.run(job | {"model": {"rnak": 1}}, spark)
    with pytest.raises(InputError, match="user"):
        recsys_spark.run(job, events=spark.range(3))
    recsys_spark.run(job, spark)
    with pytest.raises(Held) as held:
        recsys_spark.run(job, spark, date=date(2026, 3, 15))
    assert (
        recsys_spark.open_run(job["output"]["path"], held.value.run_id).manifest["status"] == "held"
    )
    assert state_of(spark)["settings"] == before


def test_the_examples_of_the_manual_run(spark, tmp_path):
    page = (ROOT / "docs/guide/8-pyspark.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {"spark": spark}
    with chdir(tmp_path):
        for example in examples:
            exec(example.replace('"out/', f'"{tmp_path}/out/'), names)

    assert len(examples) >= 4 and isinstance(names["trial"].metrics, pd.DataFrame)
    assert (
        names["trial"].metrics.loc["ndcg@20", "als"]
        > names["trial"].metrics.loc["ndcg@20", "popular"]
    )
    assert names["trial"].lists["popular"].count() == names["result"].recommendations.count()
    assert names["stored"].run_id == names["result"].run_id
