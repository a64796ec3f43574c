"""The shipped DAG under Airflow, and the documented line for cron."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.helpers import ROOT, daily_log, documented, write
from tests.processes import Job

pytestmark = pytest.mark.cluster


def days_ago(days):
    return str(datetime.now(UTC).date() - timedelta(days))


@pytest.fixture
def live_date(tmp_path):
    """Makes tmp_path a job's folder, whose log runs up to today."""
    source = daily_log(tmp_path)
    log = pd.read_parquet(source["path"])
    log["time"] += pd.Timestamp(days_ago(0)) - log["time"].max()
    log.to_parquet(source["path"], coerce_timestamps="ms")
    job = {"source": source, "model": {"name": "popular"}, "output": {"path": "out"}}
    write(tmp_path / "job.yaml", yaml.safe_dump(job))
    (tmp_path / ".venv").symlink_to(Path(sys.executable).parents[1])

    def live_date():
        run = tmp_path / "out/runs" / (tmp_path / "out/CURRENT").read_text()
        return json.loads((run / "manifest.json").read_text())["date"]

    return live_date


def test_the_dag_runs_for_the_last_whole_day_and_fails_if_held(
    fetched, environment, live_date, tmp_path
):
    dag = (ROOT / "deploy/airflow_dag.py").read_text().replace("/srv/recs", str(tmp_path))
    write(tmp_path / "airflow/dags/dag.py", dag.replace("minutes=30", "seconds=0"))
    environment = environment | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "PYTHONPATH": "",
    }

    def airflow(*arguments):
        return Job(tmp_path, fetched(".cluster/airflow/bin/airflow"), *arguments, env=environment)

    airflow("db", "migrate").succeeds()
    airflow("dags", "test", "recsys_spark", f"{days_ago(1)}T03:00:00+00:00").succeeds()
    assert live_date() == days_ago(2)
    airflow("dags", "test", "recsys_spark").succeeds()  # by hand, now
    assert live_date() == days_ago(1)

    older = airflow("dags", "test", "recsys_spark", "--conf", json.dumps({"date": days_ago(3)}))
    assert "return code 3" in older.ends_with(1).output and live_date() == days_ago(1)


def test_the_cron_line_needs_only_a_posix_shell(environment, live_date, tmp_path):
    line = documented("guide/7-every-night.md", "This cron line").split(maxsplit=5)[5]
    Job(tmp_path, "sh", "-c", line.replace("/srv/recs", str(tmp_path)), env=environment).succeeds()
    assert live_date() == days_ago(1)
