"""What `auto` carries from night to night, on synthetic logs."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_spark.dataset.events import Events
from recsys_spark.dataset.histories import day_number, to_date
from recsys_spark.dataset.splits import AtDay
from recsys_spark.ingest import cut_offs
from recsys_spark.runs.store import RunStore
from recsys_spark.two_stage import limits, previous, recent_examples
from recsys_spark.two_stage.recent_examples import RecentExamples
from tests.helpers import invoke, lists_of, trec_metrics, write
from tests.two_stage import logs
from tests.two_stage.test_choice import examples_with

LOG = logs.with_trends_and_sequences()
TRAIN = ["ingest", "encode", "train"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(recent_examples, "_ENOUGH_POSITIVES", 300)
    monkeypatch.setattr(previous, "_NIGHTS_TO_REPLACE", 1)
    job = logs.job_of(LOG, tmp_path / "log.parquet") | {"gate": {"enabled": False}}
    return job | {"candidates": {"next": {"name": "covisitation"}, "hot": {"name": "trending"}}}


@pytest.fixture
def night(run_job, job):
    return lambda day, *overrides, **how: run_job(job, *overrides, day=date(2026, 3, day), **how)


def days_of(run):
    return [(to_date(each.last_day).day, each.horizon) for each in logs.examples_of(run)]


def users_of(run):
    return {user for each in logs.examples_of(run).values() for user in each.ids.to_pylist()}


@pytest.mark.slow
def test_later_nights_train_no_cut_off_and_label_each_day_once(
    night, job, job_file, capsys, monkeypatch
):
    first = night(22)
    with monkeypatch.context() as patch:
        patch.setattr(Events, "dataset_before", lambda *_: pytest.fail("a cut-off was trained"))
        second, retried = night(23), night(23)
        for _ in range(2):
            assert invoke(capsys, "rollback", job_file(job))[0] == 0
        again, after_a_pause = night(23), night(26)
    assert days_of(first)[0] == (21, 1) and days_of(second) == [(22, 1), *days_of(first)]
    assert days_of(retried) == days_of(again) == days_of(second)
    assert lists_of(retried) == lists_of(again) == lists_of(second)
    assert days_of(after_a_pause) == [(23, 3), *days_of(second)]

    before, later = LOG.query("time < '2026-03-23'"), LOG.query("time.dt.day == 23")
    new = later.merge(before, on=["user", "item"], how="left").query("time_y.isna()")
    wanted, served = new.groupby("user")["item"].agg(set).to_dict(), lists_of(first)
    measured = trec_metrics({user: served[user] for user in wanted}, wanted, 20)["ndcg@20"]
    last_night = second.manifest.ranker.last_night
    assert last_night.users == len(wanted)
    assert last_night.ndcg[last_night.chosen] == pytest.approx(np.mean(measured), abs=0.002)
    page = Path(second.folder.shown, "report.html").read_text()
    assert f"NDCG@20 of {last_night.ndcg[last_night.chosen]:.4f} on the next day" in page

    changed = night(27, "ratings.transform=none", stages=TRAIN)
    assert days_of(changed)[0] == (26, 1) and changed.manifest.ranker.last_night is None


@pytest.mark.slow
def test_runs_before_the_end_of_their_days_are_labelled_by_all_events_between(night, tmp_path):
    before, both = (LOG[LOG["time"] < f"2026-03-{day} 03:00"] for day in (22, 23))
    logs.job_of(before, tmp_path / "log.parquet")
    night(22)
    logs.job_of(both, tmp_path / "log.parquet")
    last_night = night(23, stages=TRAIN).manifest.ranker.last_night
    new = both.drop_duplicates(["user", "item"]).query("time >= '2026-03-22 03:00'")
    assert last_night.users == new["user"].nunique() > 200


@pytest.mark.slow
def test_the_examples_of_erased_blocked_and_withdrawn_users_go(
    spark, night, job, job_file, tmp_path, capsys
):
    erased, blocked, withdrawn, kept = sorted(users_of(night(22)))[:4]
    logs.job_of(LOG[LOG["user"] != erased], tmp_path / "log.parquet")
    ids = {"path": write(tmp_path / "blocked.csv", f"id\n{blocked}"), "column": "id"}
    job["filters"] = {"blocked_users": ids}
    second = night(23)
    assert second.manifest.ranker.last_night
    assert users_of(second) & {erased, blocked, withdrawn, kept} == {withdrawn, kept}

    assert invoke(capsys, "withdraw", job_file(job), "--user", withdrawn)[0] == 0
    live = RunStore(spark, str(Path(second.folder.shown).parents[1])).live()
    assert users_of(live) == users_of(second) - {withdrawn}
    assert night(24, stages=TRAIN).manifest.ranker.last_night


@pytest.mark.slow
def test_a_dropped_source_rests_and_is_then_tried_again(night, job, monkeypatch):
    monkeypatch.setattr(previous, "_DAYS_OF_REST", 2)
    job["candidates"]["twin"] = job["candidates"]["next"]
    runs = [night(day) for day in (22, 23, 24)]
    (dropped,) = set(runs[0].manifest.ranker.dropped) & {"next", "twin"}
    assert [run.has(f"candidates/{dropped}") for run in runs] == [False, False, True]


@pytest.mark.slow
def test_the_cut_off_of_a_large_log_has_a_sample_of_its_users(night, job, monkeypatch):
    monkeypatch.setattr(cut_offs, "_MOST_CUT_OFFS", 1)
    job["ranker"] = {"horizon_days": 7}
    every = users_of(night(22, stages=TRAIN))
    monkeypatch.setattr(limits, "_USERS_OF_A_CUT_OFF", 200)
    assert len(users_of(night(22, stages=TRAIN))) == pytest.approx(0.4 * len(every), rel=0.2)


def test_stored_examples_are_bounded_in_rows_and_in_days(workspace):
    examples, today = examples_with(lambda als, *_: als / 50), day_number(date(2026, 3, 28))
    recent = RecentExamples(today - 27, today, most_rows=int(2.5 * len(examples.labels)))
    for back in (3, 1, 4, 2):
        recent.add(AtDay(today - back, 1), examples.in_order())
    assert [len(each.users) for each in recent.found.values()] == [600, 600, 300]

    recent.save(workspace.scratch / "examples")
    later = RecentExamples(today, today + 27, recent.most_rows)
    later.load(workspace.scratch / "examples", None)
    ((cut_off, loaded),) = later.found.items()
    assert cut_off == (today - 1, 1) and sorted(loaded.ids.to_pylist()) == sorted(
        examples.ids.to_pylist()
    )
    assert loaded.ndcg(loaded.features["flag"]).sum() == pytest.approx(
        examples.ndcg(examples.features["flag"]).sum()
    )


@pytest.mark.slow
def test_check_estimates_a_night_from_the_source_and_then_from_the_live_run(
    night, job, job_file, capsys
):
    def estimate(*overrides):
        return json.loads(invoke(capsys, "check", job_file(job), "--json", *overrides)[1])

    assert "core-hours for 12,000 events" in invoke(capsys, "check", job_file(job))[1]
    events = night(10, "ranker.name=gbdt").manifest.counts["events"]
    assert events == (LOG["time"] < pd.Timestamp("2026-03-11")).sum()
    assert f"for {events:,} events, 500 users" in invoke(capsys, "check", job_file(job))[1]
    narrower = invoke(capsys, "check", job_file(job), "--set", "source.window_days=3")[1]
    assert "core-hours" in narrower and f"for {events:,} events" not in narrower
    assert estimate("--set", "lists.more={k: 5}")["core_hours"] > estimate()["core_hours"] > 0
