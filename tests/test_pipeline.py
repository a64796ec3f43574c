import json
from datetime import date

import pytest

from recsys_spark.errors import ConfigError, InputError
from recsys_spark.runs.stages import STAGES
from tests.helpers import TOY, read_table, write

QUICK = TOY | {"model": {"rank": 2, "iterations": 2}}
SCHEMAS = {
    "ratings": "user:string,item:string,rating:float",
    "users": "index:int,id:string",
    "items": "index:int,id:string",
    "rejected": "user:string,item:string,rating:string,reason:string",
    "recommendations": "user:string,items:array<string>,scores:array<float>,"
    "sources:array<string>,date:date,run_id:string",
}


@pytest.mark.slow
def test_stages_one_by_one_give_the_lists_of_a_whole_run(run_job, tmp_path):
    whole = run_job(QUICK, run_id="whole", day=date(2026, 3, 15))
    for name, schema in SCHEMAS.items():
        assert whole.read(name).schema.simpleString() == f"struct<{schema}>"
    manifest = json.loads((tmp_path / "out/runs/whole/manifest.json").read_text())
    assert (manifest["status"], manifest["date"]) == ("published", "2026-03-15")
    assert tuple(manifest["seconds"]) == STAGES
    counts = {"rows_read": 17, "rows_rejected": 0, "users": 5, "items": 6, "ratings": 17}
    assert manifest["counts"].items() >= counts.items()

    for stage in STAGES[:-1]:
        run_job(QUICK, stages=[stage], run_id="staged")
    run_job(QUICK, stages=["train"], run_id="staged")
    with pytest.raises(ConfigError, match="has not finished recommend"):
        run_job(QUICK, stages=["export"], run_id="staged")
    assert (tmp_path / "out/CURRENT").read_text() == "whole"
    staged = run_job(QUICK, stages=["recommend", "export"], run_id="staged")

    assert (tmp_path / "out/CURRENT").read_text() == "staged"
    first, second = (
        read_table(run, "recommendations")
        .set_index("user")[["items", "scores"]]
        .map(list)
        .to_dict()
        for run in (whole, staged)
    )
    assert first == second
    with pytest.raises(ConfigError, match="is published"):
        run_job(QUICK, stages=["train"], run_id="staged")


@pytest.mark.slow
def test_low_stars_are_dislikes(run_job, tmp_path):
    rows = ["user,item,rating", "grump,bad,1", *(f"{n},bad,1\n{n},good,5" for n in range(5))]
    rows += ["0,fine,4", "fan,good,5"]
    run = run_job(QUICK, "source.path=" + write(tmp_path / "stars.csv", "\n".join(rows)))
    lists = read_table(run, "recommendations").set_index("user")
    assert list(lists["items"]["fan"]) == ["fine", "bad"]
    assert list(lists["sources"]["grump"]) == ["popular", "popular"]


def test_days_are_those_of_the_configured_time_zone(run_job, tmp_path):
    path = write(tmp_path / "log.csv", "user,item,rating,t\na,x,5,2026-03-15T20:00:00Z")
    source = TOY["source"] | {"path": path, "time": "t", "timezone": "Asia/Shanghai"}
    assert run_job({"source": source}, stages=["ingest"]).manifest.date == date(2026, 3, 16)


def test_a_failed_run_says_why_and_publishes_nothing(run_job, tmp_path):
    with pytest.raises(InputError):
        run_job(QUICK, "source.user=nobody", run_id="a")
    manifest = json.loads((tmp_path / "out/runs/a/manifest.json").read_text())
    assert (manifest["status"], "nobody" in manifest["error"]) == ("failed", True)
    assert not (tmp_path / "out/CURRENT").exists()
