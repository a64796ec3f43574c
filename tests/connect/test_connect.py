"""The job and the drop-in against a real Connect server, from a client without a JVM or py4j."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import yaml

from recsys_spark import reader
from tests.connect.server import ConnectServer
from tests.processes import LOOPBACK, Job

ROOT = Path(__file__).parents[2]
CLIENT = ROOT / ".venv-client/bin/python"
COMMAND, REFUSING = ("-m", "recsys_spark"), (ROOT / "tests/connect/refusing_client.py",)

on_a_server = pytest.mark.connect


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its tasks run in the client's environment, which lacks this package."""
    folder = tmp_path_factory.mktemp("server")
    started = ConnectServer(folder, CLIENT, **{"spark.sql.shuffle.partitions": 2})
    try:
        assert started.ready().listens_on() <= LOOPBACK
        yield started
    finally:
        started.kill()


@pytest.fixture
def job(tmp_path, server, start_redis):
    """The demo with few profiles.

    ALS's rounding differs between sessions, so the size must leave `auto` no near tie of sources.
    """
    subprocess.run([sys.executable, ROOT / "data/make_demo.py", tmp_path, "420"], check=True)
    sections = yaml.safe_load((ROOT / "conf/demo.yaml").read_text().replace("data/demo", "."))
    redis = start_redis()
    sections |= {"output": {"path": "out"}, "export": {"redis": {"url": redis.url}, "json": {}}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(sections))
    remote = {"spark": {"spark.remote": f"{server.url}/;user_id=me"}}
    (tmp_path / "remote.yaml").write_text(yaml.safe_dump(remote))
    return redis.client


def client(folder, *arguments, program=COMMAND, **variables):
    env = {"PATH": "/nowhere", "PYTHONPATH": str(ROOT), "HOME": str(folder)} | variables
    return Job(folder, CLIENT, *program, *arguments, env=env)


def lists_in(output, table="recommendations"):
    rows = pd.read_parquet(output / "runs" / (output / "CURRENT").read_text() / table)
    return dict(zip(rows.iloc[:, 0], rows["items"].map(list), strict=True))


def classic_run(folder):
    own = "--set", "output.path=classic", "--set", "export=null"
    return Job(folder, sys.executable, *COMMAND, "run", "job.yaml", *own)


@on_a_server
def test_the_engines_contract_holds(server, tmp_path):
    contract = ROOT / "tests/engine/test_contract.py"
    env = os.environ | {"SPARK_REMOTE": server.url}

    Job(tmp_path, sys.executable, "-m", "pytest", "-q", contract, env=env).succeeds()


@on_a_server
@pytest.mark.parametrize(
    "program",
    [REFUSING, pytest.param(COMMAND, marks=pytest.mark.deployment)],
    ids=["refusing", "plain"],
)
def test_a_night_gives_a_classic_sessions_lists(server, job, tmp_path, program):
    classic = classic_run(tmp_path)
    client(tmp_path, "run", "job.yaml", "remote.yaml", program=program).succeeds()
    classic.succeeds()

    out = tmp_path / "out"
    for table in ("recommendations", "lists/resume", "similar", "by_store/main"):
        assert lists_in(out, table) == lists_in(tmp_path / "classic", table), table
    for user, items in lists_in(out, "lists/resume").items():
        assert reader.recommendations(job, user, carousel="resume")["items"] == items
    (manifest,) = (json.loads(file.read_text()) for file in out.glob("runs/*/manifest.json"))
    assert manifest["ranker"]["chosen"] != "als"
    assert not [*(out / "_scratch").iterdir()]
    assert sys.platform != "linux" or server.largest_worker() < 10**9


@on_a_server
@pytest.mark.deployment
@pytest.mark.parametrize("moment", ["train: 2 of", "export: started"])
def test_a_killed_client_loses_nothing(job, tmp_path, moment):
    run, out = ("run", "job.yaml", "remote.yaml", "--set", "ranker.name=none"), tmp_path / "out"
    client(tmp_path, *run, "--date", "2026-03-20").succeeds()
    before = lists_in(out)
    user = next(iter(before))

    killed = client(tmp_path, *run, "--date", "2026-03-21")
    killed.wait_until_said(moment)
    killed.kill()

    assert lists_in(out) == before
    assert reader.recommendations(job, user)["items"] == before[user]
    resumed = client(tmp_path, *run, "--date", "2026-03-21", "--resume").succeeds()
    assert "ingest: started" not in resumed.output and lists_in(out) != before
    assert reader.recommendations(job, user)["items"] == lists_in(out)[user]


@on_a_server
@pytest.mark.deployment
def test_the_other_commands_work(job, tmp_path):
    def call(command, *arguments):
        return client(
            tmp_path, command, "job.yaml", "remote.yaml", *arguments, program=REFUSING
        ).succeeds()

    call("check")
    call("run", "--date", "2026-03-20")
    user, (item, *_) = next(iter(lists_in(tmp_path / "out").items()))
    assert item in call("show", user).output + call("explain", user, item).output
    assert "Users: " in call("users-for", "--item", item).output
    call("fold-in", "--events", "synthetic_plays.csv")
    assert "mllib_als" in call("evaluate").output
    call("withdraw", "--item", item)
    assert item not in lists_in(tmp_path / "out")[user]
    call("status")


IDLE = """
import os, time
from pathlib import Path
from pyspark.sql import SparkSession
from recsys_spark.engine.connect import scratch, session
from recsys_spark.engine.storage.location import Location

spark, scratch._RENEWED_EVERY_SECONDS = SparkSession.builder.getOrCreate(), 0.01
session.ship_package(spark)
root = Location(spark, "scratch")
idle, dead = scratch.Scratch(spark, root).location, root / "recsys-spark-dead"
(dead / "client").touch()
for mark in Path("scratch").glob("*/client"):
    os.utime(mark, (0, 0))
while not (idle / "client").local_path.stat().st_mtime:
    time.sleep(0.01)
scratch.Scratch(spark, root)
assert idle.exists() and not dead.exists()
"""

DROP_IN = """
import numpy as np, pandas as pd
import recsys_spark
from pyspark.sql import SparkSession
from recsys_spark.ml import ALS, ALSModel

spark = SparkSession.builder.getOrCreate()
random = np.random.default_rng(0)
stars = random.random((40, 2)) @ random.random((2, 30))
rows = pd.DataFrame([(*pair, value) for pair, value in np.ndenumerate(stars)])
ratings = spark.createDataFrame(rows, "user int, item int, rating float")
config = {"source": {"user": "user", "item": "item"}, "model": {"name": "popular"}}
seen = ratings.where("user % 3 != item % 3")
result = recsys_spark.run([config, {"output": {"path": "out"}}], events=seen)
assert result.recommendations.count() == 40
ALS(rank=4, regParam=0.001, maxIter=15).write().overwrite().save("saved")
ALS.load("saved").fit(ratings).write().overwrite().save("saved")
model = ALSModel.load("saved")
found = model.transform(ratings).toPandas()
assert (found["rating"] - found["prediction"]).abs().max() < 0.02
best = found.sort_values("prediction").groupby("user")["item"].last().to_dict()
lists = model.recommendForAllUsers(1).collect()
assert {row.user: row.recommendations[0].item for row in lists} == best
"""


@on_a_server
def test_a_program_runs_a_job_on_its_frame_and_uses_the_drop_in(server, tmp_path):
    (tmp_path / "program.py").write_text(DROP_IN)

    client(tmp_path, program=["program.py"], SPARK_REMOTE=server.url).succeeds()


@on_a_server
def test_only_a_dead_clients_scratch_folder_is_removed(server, tmp_path):
    (tmp_path / "program.py").write_text(IDLE)

    client(tmp_path, program=["program.py"], SPARK_REMOTE=server.url).succeeds()


def test_the_requirements_for_a_platform_are_the_packages_without_pyspark():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (ROOT / "deploy/requirements.txt").read_text().splitlines()

    assert [line for line in lines if line[0] != "#"] == [
        each for each in needed if not each.startswith(("pyspark", "setuptools"))
    ]
