"""`evaluate.nights`, against runs on each of those nights. The log is synthetic."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import invoke, lists_of, trec_metrics
from tests.two_stage import logs


@pytest.mark.slow
def test_a_replay_reads_once_and_scores_what_each_nights_run_would_serve(
    spark, run_job, job_file, tmp_path, capsys
):
    log, reads = logs.with_trends_and_sequences(), spark.sparkContext.accumulator(0)
    log.loc[log.index[::50], "item"] = "only on " + log["time"].dt.date.astype(str)

    def counting(batches):
        for batch in batches:
            reads.add(len(batch))
            yield batch

    job = logs.job_of(log, tmp_path / "log.parquet")
    rows = spark.read.parquet(job["source"].pop("path"))
    rows.mapInArrow(counting, rows.schema).createOrReplaceTempView("replayed")
    job["source"] |= {"table": "replayed", "window_days": 5}
    job |= {"model": {"name": "covisitation"}, "recommend": {"k": 20, "seen_days": 9}}
    theirs = pd.DataFrame({"user": log["user"].unique(), "item": "i290", "rank": 1})
    theirs.to_csv(tmp_path / "theirs.csv", index=False)
    external = {"theirs": {"path": str(tmp_path / "theirs.csv")}}
    job["evaluate"] = {"nights": 2, "test_days": 3, "new_users": "skip", "lists": external}

    found = json.loads(
        invoke(capsys, "evaluate", job_file(job), "--date", "2026-03-28", "--json")[1]
    )

    assert list(found["models"]) == ["covisitation", "trending", "popular", "theirs"]
    assert reads.value == len(log)
    days, values, of_rated, unknown = log["time"].dt.date, [], [], 0
    for eve, night in zip((date(2026, 3, 22), date(2026, 3, 25)), found["nights"], strict=True):
        seen = log[days.between(eve - timedelta(8), eve)].groupby("user")["item"].agg(set)
        later = log[days.between(eve + timedelta(1), eve + timedelta(3))]
        wanted = {
            user: set(items) - seen[user]
            for user, items in later.groupby("user")["item"]
            if user in seen
        }
        wanted = {user: items for user, items in wanted.items() if items}
        known = set(log["item"][days.between(eve - timedelta(4), eve)])
        unknown += sum(len(items - known) for items in wanted.values())
        lists = {"theirs": {user: ["i290"] for user in wanted}}
        for name in ("covisitation", found["baseline"]):
            stages = ["ingest", "encode", "train", "recommend"]
            lists[name] = lists_of(run_job(job, f"model.name={name}", stages=stages, day=eve))
        ndcg = {label: trec_metrics(each, wanted, 20)["ndcg@20"] for label, each in lists.items()}
        recent = log[days.between(eve - timedelta(4), eve)].groupby("user")["item"].nunique()
        values.append(pd.DataFrame(ndcg, list(wanted)).assign(ratings=recent))
        rated = {user: items & known for user, items in wanted.items() if items & known}
        of_rated += [*trec_metrics(lists["covisitation"], rated, 20)["ndcg@20"]]
        for label in ndcg:
            assert night["values"][label] == pytest.approx(ndcg[label].mean())

    values = pd.concat(values)
    gains = values["covisitation"] - values[found["baseline"]]
    error = np.linalg.norm((gains - gains.mean()).groupby(level=0).sum()) / len(gains)
    gain = found["gains"]["covisitation"]
    assert gain["value"] == pytest.approx(gains.mean())
    assert gain["value"] - gain["low"] == pytest.approx(1.965 * error, rel=0.01)
    pooled = found["models"]["covisitation"]["metrics"]["ndcg@20"]["value"]
    assert pooled == pytest.approx(values["covisitation"].mean())
    over_theirs = found["gains_over_lists"]["theirs"]["covisitation"]["value"]
    assert over_theirs == pytest.approx((values["covisitation"] - values["theirs"]).mean())
    groups = {k: v["value"] for k, v in found["models"]["covisitation"]["by_group"].items()}
    assert groups["items without a rating"] == 0
    assert groups["items first rated in the last 7 days"] == pytest.approx(np.mean(of_rated))
    few = values["covisitation"][values["ratings"] < 5]
    assert groups["users with 1 to 4 ratings"] == pytest.approx(few.mean())
    assert found["split"]["unknown_pairs"] == unknown > 0
    assert "ndcg@20 by night" in Path(found["folder"], "report.html").read_text()
