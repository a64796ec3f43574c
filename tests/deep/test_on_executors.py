"""The driver is killed in training, and resumes on executors that cannot import PyTorch."""

import json
import os
import sys

import pandas as pd
import pytest

from tests.helpers import ROOT, daily_log, lists_of, write
from tests.processes import Job

pytestmark = [pytest.mark.deep, pytest.mark.deployment]

ALS = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 2}
SGD = ALS | {"feedback": "explicit", "solver": "sgd", "epochs": 6, "blocks": 2}
JOBS = {
    "lstm and wide_deep": {
        "model": {"name": "lstm", "epochs": 5, "width": 8},
        "candidates": {"hot": {"name": "trending", "half_life_days": 3}},
        "ranker": {"name": "wide_deep", "horizon_days": 7},
    },
    "sgd": {"model": SGD, "recommend": {"min_item_ratings": 1}},
}


@pytest.mark.parametrize("name", JOBS)
def test_a_killed_run_resumes_on_separate_executors(run_job, job_file, tmp_path, name):
    job = {"source": daily_log(tmp_path), **JOBS[name]}
    calm = lists_of(run_job(job, f"output.path={tmp_path}/calm"))
    write(tmp_path / "hidden/torch.py", "raise ImportError('executors have no PyTorch')")
    python = write(
        tmp_path / "python",
        f'#!/bin/sh\nPYTHONPATH="{tmp_path}/hidden:$PYTHONPATH" exec {sys.executable} "$@"',
    )
    (tmp_path / "python").chmod(0o755)
    command = sys.executable, "-m", "recsys_spark", "run", job_file(job), "--resume"
    killed = Job(tmp_path, *command)
    killed.wait_until_said("train: 2 of")
    killed.kill()
    assert not (tmp_path / "out/CURRENT").exists()

    submit = (
        "spark-submit",
        "--master",
        "local-cluster[2,1,1024]",
        "--conf",
        "spark.ui.enabled=false",
    )
    pythons = {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": sys.executable}
    environment = os.environ | pythons | {"SPARK_LOCAL_IP": "127.0.0.1"}
    resumed = Job(tmp_path, *submit, ROOT / "jobs/pipeline.py", *command[4:], env=environment)

    assert resumed.succeeds().has_said(" at train")
    folder = tmp_path / "out/runs" / (tmp_path / "out/CURRENT").read_text()
    ranker = json.loads((folder / "manifest.json").read_text())["ranker"]
    assert name == "sgd" or ranker["chosen"] == "wide_deep"
    rows = pd.read_parquet(folder / "recommendations")
    same = [list(row.items[:5]) == calm[row.user][:5] for row in rows.itertuples()]
    assert len(same) == 200 and sum(same) > 190  # another BLAS thread count may round otherwise
