"""What releases 0.2.0 and 0.3.0 stored, in format 1, opens whole.

reader_0_3.py is the reader of 0.3.0 as services have copied it, and must never change.
"""

import json

import pandas as pd
import pytest

from recsys_spark import reader
from recsys_spark.live import LiveModel
from tests.released_job import ReleasedShop, working_in
from tests.runs import reader_0_3


@pytest.mark.main_job
@pytest.mark.slow
def test_a_job_of_format_1_opens_whole_and_goes_on(released, tmp_path):
    job = released
    first, second = ([job.stored(n), job.stored(n, "similar")] for n in ("first", "second"))
    assert job.served() == second != first

    row = pd.read_parquet(job.out / "runs/second/recommendations").set_index("user").loc["u1"]
    items, best = list(row["items"]), pytest.approx(row["scores"][0], abs=1e-3)
    assert [each["item"] for each in job.do("show", "u1")["recommendations"]] == items
    assert job.do("explain", "u1", items[0])["score"] == best
    log = pd.read_csv(tmp_path / "log.csv")
    history = log["item"][log["user"] == "u1"].value_counts().to_dict()
    assert LiveModel(job.out).recommend(history)[0] == (items[0], best)
    assert job.do("run", "--resume", "--date", "2026-03-16")["run_id"] == "second"

    assert job.do("rollback")["live"] == job.do("status")["live"]["run_id"] == "first"
    assert job.served() == first
    third = job.do("run", "--set", "model.warm_start=true")
    assert third["model"]["warm_start"] == "first"
    assert job.served()[0] == job.stored(third["run_id"])


@pytest.fixture
def released_shop(spark, tmp_path, start_redis, capsys, monkeypatch):
    server = start_redis()
    monkeypatch.setenv("REDIS_URL", server.url)
    with working_in(spark, tmp_path):
        yield ReleasedShop(spark, tmp_path, server, capsys).as_if_written_here()


def check_opens_whole(job):
    """Each way to read the second night gives what release 0.3.0 stored."""
    assert job.served(reader) == job.lists_of("second") != job.lists_of("first")
    for user in ("u1", "unknown"):
        assert reader.carousels(job.redis, user) == reader_0_3.carousels(job.redis, user)
    status = job.do("status")
    assert (status["live"]["run_id"], status["problem"]) == ("second", None)

    row = pd.read_parquet(job.out / "runs/second/recommendations").set_index("user").loc["u1"]
    assert [each["item"] for each in job.do("show", "u1")["recommendations"]] == list(row["items"])
    explained = job.do("explain", "u1", row["items"][0])
    assert explained["lists"]["main"]["rank"] == 1
    assert explained["ranker"]["score"] == pytest.approx(row["scores"][0], abs=1e-3)
    log = pd.read_csv(job.folder / "log.csv", parse_dates=["time"]).query("time < '2026-03-17'")
    history = log["item"][log["user"] == "u1"].value_counts().to_dict()
    live, folder = LiveModel(job.out), job.out / "runs/second"
    (index,) = pd.read_parquet(folder / "items").set_index("id")["index"][row["items"][:1]]
    factors = pd.read_parquet(folder / "model/itemFactors").set_index("id")["features"][index]
    assert live.vector(history) @ factors == pytest.approx(explained["score"], abs=1e-3)
    assert row["items"][0] in dict(live.recommend(history))


def state_of(job, run_id):
    return json.loads((job.out / "runs" / run_id / "ranker/state.json").read_text())


@pytest.mark.slow
def test_a_job_with_a_ranker_and_carousels_opens_whole_and_goes_on(released_shop):
    job = released_shop
    first, second = job.lists_of("first"), job.lists_of("second")
    check_opens_whole(job)

    item = second["lists/cheap"]["u1"][0]
    assert job.do("withdraw", "--item", item)["replaced"] == "second"
    for table, lists in job.served(reader_0_3).items():
        for key, items in lists.items():
            assert item not in items and set(items) <= set(second[table][key])
        assert set(second[table]) - set(lists) <= {item} and any(lists.values())
    job.do("withdraw", "--undo", "--item", item)

    third = job.do("run", "--run-id", "third")
    assert (third["date"], third["ranker"]["learning"]["updates"]) == ("2026-03-17", 2)
    before, after = state_of(job, "second"), state_of(job, "third")
    assert after["trees"] == before["trees"] and after != before
    assert job.served(reader_0_3) == job.lists_of("third")
    unknown = reader_0_3.carousels(job.redis, "unknown")
    lengths = {name: len(each["items"]) for name, each in unknown.items()}
    assert lengths == {"main": 6, "cheap": 4, "again": 0}

    assert job.do("rollback")["rolled_back"] == "third"
    assert job.do("rollback")["live"] == "first"
    assert job.served(reader_0_3) == first
    assert job.do("status")["problem"] is None
