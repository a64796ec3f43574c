"""A model is added with one file, `toy_model.py`, and one line in the registry."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from recsys_spark.runs.store import RunStore
from tests.helpers import ROOT, write
from tests.models.contract import check_contract, job_for, ratings_of


@pytest.fixture
def command(tmp_path):
    """Runs the command from a copy of the package that has the toy model."""
    models = shutil.copytree(ROOT / "recsys_spark", tmp_path / "recsys_spark") / "models"
    shutil.copy(ROOT / "tests/models/toy_model.py", models / "toy.py")
    registry, last = (models / "registry.py").read_text(), "        Popular,\n"
    write(
        models / "registry.py",
        registry.replace(last, f"{last}        Toy,\n").replace(
            "\nMODELS", "\nfrom recsys_spark.models.toy import Toy\nMODELS"
        ),
    )
    job = job_for({"name": "toy", "power": -0.5}, tmp_path) | {"output": {"path": "out"}}
    write(tmp_path / "job.yaml", yaml.safe_dump(job))

    def run(*arguments):
        words = [sys.executable, "-m", "recsys_spark", *arguments, "job.yaml"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_it_passes_the_contract(command, no_spark, tmp_path):
    done = command("run")

    assert done.returncode == 0 and "toy, implicit, power -0.5" in done.stderr, done.stderr
    run = RunStore(no_spark, str(tmp_path / "out")).open_live()
    rated = ratings_of(run) != 0
    expected = np.outer(rated.sum(axis=1), rated.sum() ** -0.5)
    check_contract(run, "toy", pd.DataFrame(expected, rated.index, rated.columns))


def test_the_config_knows_its_setting(command):
    assert "Did you mean 'power'" in command("run", "--set=model.powr=1").stderr
    assert "less than or equal to 2" in command("run", "--set=model.power=3").stderr
    assert "Use: power." in command("tune", "--set=tune.space.rank=[2]").stderr
