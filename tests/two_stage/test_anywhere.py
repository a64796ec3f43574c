"""The default job gives one list for the same events, wherever and however it is made."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from recsys_spark.config.loading import load_config
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.storage.location import Location
from recsys_spark.inference.fold_in import fold_in
from recsys_spark.ingest.cut_offs import plan_cut_offs
from recsys_spark.ingest.storing import open_events
from recsys_spark.live import LiveModel
from recsys_spark.models.base import Workspace
from recsys_spark.pipeline.runner import run_stages
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.two_stage.labelling import RankedList
from recsys_spark.two_stage.model import TwoStageModel
from recsys_spark.two_stage.sources import fit_model, sources_for
from recsys_spark.two_stage.training import TwoStage
from tests.helpers import ROOT, as_on_a_cluster, lists_of, read_table
from tests.recommend.grocer import Grocer
from tests.two_stage import logs

pytestmark = pytest.mark.slow

LOG = logs.with_trends_and_sequences()


@pytest.fixture(scope="module")
def night(spark, tmp_path_factory):
    """The job's file and its run. Only the ALS settings are given, to spare their search."""
    folder = tmp_path_factory.mktemp("night")
    job = logs.job_of(LOG, folder / "log.parquet") | {"output": {"path": str(folder / "out")}}
    job["ranker"] = {"horizon_days": 10}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    run = run_stages(spark, load_config([folder / "job.yaml"]))
    assert run.manifest.ranked_by == "gbdt" and len(run.manifest.ranker.used) > 3
    return folder / "job.yaml", run


def overlap(lists, others):
    return np.mean([len(set(lists[user]) & set(others[user])) / 20 for user in lists])


def test_spark_alone_gives_the_same_lists(spark, night, tmp_path):
    with as_on_a_cluster(spark):
        other = run_stages(spark, load_config([night[0]], [f"output.path={tmp_path}"]))
    assert lists_of(other) == lists_of(night[1])


def test_the_model_gives_the_same_lists_in_process_and_after_loading(spark, night, tmp_path):
    config, (_, run), engine = load_config([night[0]]).config, night, InProcess()
    data, folder = open_dataset(run, engine), Location(spark, str(tmp_path))
    main = fit_model(config.model.spec, data, Workspace(), folder, is_source=False)
    with open_events(run, config, engine) as events:
        cut_offs = plan_cut_offs(run.manifest, config)
        trainer = TwoStage(config, data, lambda *_: events, cut_offs, Workspace(folder), folder)
        wanted = RankedList(config, sources_for(config, data), SideTables())
        summary, fitted, *_ = trainer.fit(main, {"main": wanted})["main"]
    fitted.save(folder)

    for model in (fitted, TwoStageModel.load(folder, main, summary)):
        with model.recommend(data, config.recommend) as lists:
            assert {row["user"]: row["items"] for row in lists.collect().to_pylist()} == lists_of(
                run
            )


@pytest.mark.deployment
def test_separate_executors_give_the_same_lists(night, tmp_path):
    submit = Path(sys.executable).with_name("spark-submit"), "--master", "local-cluster[2,1,1024]"
    settings = (
        "spark.recsys.inProcess=false",
        "spark.driver.bindAddress=127.0.0.1",
        "spark.driver.host=127.0.0.1",
        "spark.ui.enabled=false",
    )
    flags = [word for each in settings for word in ("--conf", each)]
    job = ROOT / "jobs/pipeline.py", night[0], "--set", f"output.path={tmp_path}", "--run-id", "a"
    subprocess.run(
        [*submit, *flags, *job], check=True, env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
    )

    found = pd.read_parquet(tmp_path / "runs/a/recommendations").set_index("user")["items"]
    assert found.map(list).to_dict() == lists_of(night[1])


def test_the_live_model_gives_the_nights_lists(night):
    live, users = LiveModel(night[0].parent / "out"), LOG["user"].unique()[:60]

    def listed(user):
        return [item for item, _ in live.recommend(LOG[LOG["user"] == user], 20)]

    with ThreadPoolExecutor(4) as threads:
        found = dict(zip(users, threads.map(listed, users), strict=True))
    assert overlap(found, lists_of(night[1])) > 0.9
    assert found == {user: listed(user) for user in users}


def test_a_visitor_with_only_unknown_items_gets_popular_ones(night):
    live, stats = LiveModel(night[0].parent / "out"), read_table(night[1], "item_stats")
    ids = read_table(night[1], "items").set_index("index")["id"]

    popular = ids[stats.nlargest(5, "recent")["index"]].tolist()
    for history in ({"published today": 1}, {}, LOG[:0], LOG[:1].assign(item="published today")):
        assert [item for item, _ in live.recommend(history, 5)] == popular


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (LOG[:3].drop(columns="item"), "column 'item'"),
        (LOG[:3].assign(time="yesterday"), "'time' has a value that is no time"),
        (LOG[:3].assign(time=20260315), "'time' has a value that is no time"),
        (LOG[:3].drop(columns="time"), "column 'time'"),
        ({"i1": None}, "finite numbers"),
        (LOG, "users; give those of one"),
        (["i1"], "a dict of item ids"),
    ],
    ids=["no item", "bad time", "a day as a number", "no time", "no value", "many users", "a list"],
)
def test_unreadable_events_get_a_short_error(night, events, message):
    with pytest.raises(ValueError, match=message):
        LiveModel(night[0].parent / "out").recommend(events)


def test_a_fold_in_gives_the_nights_lists_to_new_users_with_the_same_events(spark, night, tmp_path):
    copies = LOG[LOG["user"].isin(LOG["user"].unique()[:60])]
    copies.assign(user="new " + copies["user"]).to_parquet(
        tmp_path / "new.parquet", coerce_timestamps="ms"
    )

    run = fold_in(spark, load_config([night[0]]), str(tmp_path / "new.parquet"))

    found = {user.removeprefix("new "): items for user, items in lists_of(run).items()}
    assert len(found) == 60 and overlap(found, lists_of(night[1])) > 0.9


def test_a_time_may_come_in_any_usual_form_and_one_from_a_bad_clock_is_ignored(night):
    live, events = LiveModel(night[0].parent / "out"), LOG[LOG["user"] == "u1"]
    utc = events["time"].dt.tz_localize("UTC")
    zones = [time.tz_convert(("Asia/Tokyo", "Europe/Paris")[at % 2]) for at, time in enumerate(utc)]
    seconds = events["time"].astype("datetime64[s]").astype("int64")

    expected = live.recommend(events, 20)
    for times in (
        utc,
        events["time"].astype(str),
        [time.isoformat() for time in zones],
        seconds,
        (1000 * seconds).astype(str),
    ):
        assert live.recommend(events.assign(time=times), 20) == expected
    future = events[:1].assign(item="i5", time=pd.Timestamp("2200-01-01"))
    assert live.recommend(pd.concat([events, future]), 20) == expected


def test_the_live_model_follows_the_window_and_every_rule(run_job, tmp_path):
    grocer = Grocer(tmp_path)
    grocer.log = grocer.log[~grocer.log["item"].isin(grocer.items[:8])]  # these are new
    job, rules = grocer.job(), grocer.rules()
    job["source"]["window_days"], job["model"] = (
        28,
        {"name": "als", "rank": 4, "solver": "cholesky"},
    )
    job["recommend"] = {key: rules[key] for key in ("availability", "boost", "deny")} | {
        "k": 10,
        "new_items_share": 0.2,
        "fresh": {"hours": 36},
        "max_per_category": {"count": 3, "within": 6},
    }
    run = run_job(job)
    live, night = LiveModel(tmp_path / "out"), lists_of(run)

    assert {"new", "promoted"} <= set(np.concatenate(read_table(run, "recommendations")["sources"]))
    users = [user for user, stores in grocer.homes.items() if len(stores) == 1 and user in night]
    assert len(users) > 10
    for user in users:
        events, (store,) = grocer.log[grocer.log["user"] == user], grocer.homes[user]
        longer = [item for item, _ in live.recommend(events, 30, store)]
        assert longer[: len(night[user])] == night[user], user
