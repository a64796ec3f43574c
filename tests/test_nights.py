"""Several runs on one output, through the commands."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from recsys_spark.pipeline import runner
from recsys_spark.reader import recommendations
from tests.helpers import daily_log, invoke, lists_of, trec_metrics, write

MODEL = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 2}


@pytest.fixture
def call(spark, job_file, capsys):
    def call(job, command, *options):
        status, output, errors = invoke(capsys, command, job_file(job), *options, "--json")
        return status, json.loads(output or "{}"), errors

    return call


@pytest.mark.main_job
@pytest.mark.slow
def test_a_thin_day_is_held_released_and_rolled_back(call, start_redis, tmp_path):
    server, source = start_redis(), daily_log(tmp_path, last_day_rows=30)
    job = {"source": source, "model": MODEL, "export": {"redis": {"url": server.url}, "csv": {}}}

    def live():
        return {(tmp_path / "out/CURRENT").read_text(), server.client.get("recs:current")}

    assert call(job, "run", "--date", "2026-03-15", "--run-id", "good")[0] == 0
    status, _, errors = call(job, "run", "--run-id", "thin")
    assert (status, live()) == (3, {"good"})
    assert "2026-03-16 has 30 events, where a Monday usually has 300" in errors
    assert (call(job, "run", "--resume")[0], call(job, "publish", "--run-id", "thin")[0]) == (3, 3)

    found = call(job, "status")[1]
    assert found["live"]["run_id"] == "good"
    ended = [(run["run_id"], run["status"], run["exit_status"]) for run in found["runs"]]
    assert ended == [("thin", "held", 3), ("good", "published", 0)]
    assert "has 30 events" in found["runs"][0]["reason"]

    assert (call(job, "publish", "--run-id", "thin", "--force")[0], live()) == (0, {"thin"})
    status, _, errors = call(job, "export", "--run-id", "good")
    assert (status, "and the live run for 2026-03-16" in errors, live()) == (3, True, {"thin"})
    assert (call(job, "rollback")[0], live()) == (0, {"good"})
    assert call(job, "publish", "--run-id", "thin")[0] == 3


@pytest.mark.slow
def test_resume_continues_refuses_a_changed_config_and_then_has_nothing_to_do(
    call, tmp_path, monkeypatch
):
    job = {"source": daily_log(tmp_path), "model": MODEL}
    with monkeypatch.context() as patch:
        patch.setattr(runner, "store_item_lists", lambda *_: 1 / 0)
        assert call(job, "run", "--resume")[0] == 1
    (failed,) = call(job, "status")[1]["runs"]
    assert (failed["exit_status"], "division by zero" in failed["reason"]) == (1, True)

    status, _, errors = call(job, "run", "--resume", "--set", "model.rank=5")
    assert (status, "began, in model" in errors) == (2, True)
    for expected in ("at recommend", "published already"):
        status, manifest, errors = call(job, "run", "--resume", "--set", "spark.a.b=c")
        assert (status, manifest["run_id"], manifest["status"]) == (
            0,
            failed["run_id"],
            "published",
        )
        assert expected in errors and "train: started" not in errors


def test_check_names_each_fault_and_no_password_gets_out(call, start_redis, tmp_path, monkeypatch):
    server = start_redis(password="right")
    monkeypatch.setenv("REDIS_URL", server.url.replace("//", "//:hunter2@"))
    monkeypatch.setenv("PLACE", "hunter3")
    job = {"source": daily_log(tmp_path), "export": {"redis": {"url": "${REDIS_URL}"}}}
    wrong = "--set", "source.where=${PLACE} > 1"

    status, found, errors = call(job, "check", *wrong)
    assert (status, [name for name, fault in found["problems"].items() if fault]) == (
        2,
        ["source", "exports"],
    )
    assert "${PLACE}" in found["problems"]["source"]
    said = [found, errors, call(job, "run"), call(job, "run", *wrong, "--set", "export=null")]
    for url in ("redis://:hunter4@hunter4@127.0.0.1:1", "redis://me:12/hunter5@127.0.0.1"):
        said.append(call(job, "run", "--set", f"export.redis.url={url}"))
    assert [each[0] for each in said[2:]] == [2, 2, 1, 2]
    assert "refused us" in call(job, "status")[1]["runs"][-1]["reason"]
    said += [file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert "hunter" not in str(said)


@pytest.mark.slow
def test_a_metric_below_its_floor_holds_even_the_first_run(call, tmp_path):
    gate = {"min_metrics": {"ndcg@20": 0.9, "recall@10": 0.001}}
    job = {"source": daily_log(tmp_path), "model": MODEL, "gate": gate}
    status, manifest, _ = call(job, "run")
    assert (status, (tmp_path / "out/CURRENT").exists()) == (3, False)
    assert "below its limit of 0.9" in manifest["error"] and "recall" not in manifest["error"]


@pytest.mark.public_data
def test_seven_warm_nights_match_cold_ones_in_bounded_space(
    run_job, start_redis, datasets, tmp_path
):
    orders = pd.read_csv(datasets / "online-retail/online_retail.csv.gz", dtype=str).dropna()
    orders = orders.rename(columns={"CustomerID": "user", "StockCode": "item", "InvoiceDate": "t"})
    orders[["user", "item", "t"]].to_parquet(tmp_path / "orders.parquet")
    source = {"path": str(tmp_path / "orders.parquet"), "user": "user", "item": "item", "time": "t"}
    job, server = {"source": source | {"window_days": 300}, "recommend": {"k": 20}}, start_redis()
    job["ranker"] = {"name": "none"}
    warm = "model.warm_start=true", f"export.redis.url={server.url}"
    first, scores, sizes = date(2011, 11, 2), [], []
    run_job(job, *warm, day=first)

    for night in (first + timedelta(number) for number in range(1, 8)):
        runs = [run_job(job, *how, day=night) for how in (warm, [f"output.path={tmp_path}/cold"])]
        assert [run.manifest.model["iterations"] for run in runs] == [3, 10]
        assert [run.manifest.status for run in runs] == ["published"] * 2
        lists = [lists_of(run) for run in runs]
        later = orders[(orders["t"] >= str(night + timedelta(1))) & orders["user"].isin(lists[0])]
        wanted = later.groupby("user")["item"].agg(set).to_dict()
        scores.append([trec_metrics(each, wanted, 20)["ndcg@20"].mean() for each in lists])
        files = (file for file in (tmp_path / "out").rglob("*") if file.is_file())
        sizes.append(
            [sum(file.stat().st_size for file in files), server.client.info()["used_memory"]]
        )

    print("NDCG@20, warm and cold:", np.mean(scores, axis=0))
    assert np.divide(*np.mean(scores, axis=0)) >= 0.98
    assert (np.array(sizes[-1]) < 1.1 * np.array(sizes[1])).all()
    user = next(iter(wanted))
    assert recommendations(server.client, user)["items"] == lists[0][user]


@pytest.mark.slow
def test_a_cut_stock_list_and_a_day_with_swapped_columns_are_held(call, tmp_path):
    source = daily_log(tmp_path)
    log = pd.read_parquet(source["path"]).assign(user=lambda rows: "u" + rows["user"])
    log.to_parquet(source["path"], coerce_timestamps="ms")
    items = sorted(set(log["item"]))
    stock = {"path": write(tmp_path / "stock.csv", "\n".join(["id", *items])), "column": "id"}
    job = {"source": source, "model": MODEL, "recommend": {"k": 5, "allow": stock}}
    assert call(job, "run", "--date", "2026-03-15")[0] == 0

    last, swapped = log["time"] == "2026-03-16", log.copy()
    swapped.loc[last, ["user", "item"]] = log.loc[last, ["item", "user"]].to_numpy()
    swapped.to_parquet(source["path"], coerce_timestamps="ms")
    write(tmp_path / "stock.csv", "\n".join(["id", *items[::20]]))
    status, manifest, errors = call(job, "run", "--date", "2026-03-16")

    assert (status, manifest["figures"]["familiar_either"]) == (3, 0)
    assert "collapsed to 11 eligible items, from 210" in errors and "ids are unfamiliar" in errors


@pytest.mark.slow
def test_a_peak_goes_live_and_duplicated_rows_and_bots_do_not(call, tmp_path):
    source = daily_log(tmp_path, last_day_rows=2700) | {"window_days": 7}
    log = pd.read_parquet(source["path"])
    earlier, peak = (log[(log["time"] == "2026-03-16") == is_last] for is_last in (False, True))
    seconds = pd.to_timedelta(np.arange(len(peak)), "s")
    bots = peak.assign(
        user=(peak["user"].astype(int) % 40).astype(str), time=peak["time"] + seconds
    )
    job = {"source": source, "model": {"name": "popular"}, "recommend": {"k": 5}}

    def errors_with(*last_day):
        pd.concat([earlier, *last_day]).to_parquet(source["path"], coerce_timestamps="ms")
        return call(job, "run")[1]["error"]

    assert call(job, "run", "--date", "2026-03-14")[0] == 0
    assert errors_with() is None
    assert "jumped to 4,500 events" in errors_with(*[peak[:300]] * 9)
    assert "jumped to 4,800 events" in errors_with(peak[:300], bots)
    newcomers = peak.assign(user=[f"new{at}" for at in range(len(peak))])
    assert "jumped to 4,800 events" in errors_with(peak[:300], newcomers.assign(item="7"))
    assert errors_with(peak[:300], newcomers) is None
    assert call(job, "rollback")[0] == 0
    assert errors_with(peak) is None


def test_resume_writes_the_export_again_after_redis_has_been_emptied(call, start_redis, tmp_path):
    server = start_redis()
    job = {"source": daily_log(tmp_path), "model": {"name": "popular"}}
    job["export"] = {"redis": {"url": server.url}}
    run_id = call(job, "run", "--date", "2026-03-16")[1]["run_id"]
    before = recommendations(server.client, "7")
    server.client.flushall()

    status, manifest, _ = call(job, "run", "--date", "2026-03-16", "--resume")

    assert (status, manifest["run_id"]) == (0, run_id)
    assert recommendations(server.client, "7") == before


def test_a_first_run_of_empty_lists_is_held(call, tmp_path):
    log = write(tmp_path / "log.csv", "user,item\na,x\na,y\nb,x\nb,y\n")
    job = {"source": {"path": log, "user": "user", "item": "item"}, "model": {"name": "popular"}}
    status, _, errors = call(job, "run")
    assert (status, "100% of the lists are empty" in errors) == (3, True)
