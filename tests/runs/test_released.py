"""What release 0.2.0 stored, in format 1, opens whole."""

import pandas as pd
import pytest

from recsys_spark.live import LiveModel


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
