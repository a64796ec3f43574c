"""The job as users start it: in a process of its own, away from the checkout."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from tests.helpers import ROOT, TOY, write

pytestmark = pytest.mark.deployment

SCRIPTS = Path(sys.executable).parent


@pytest.fixture
def job(tmp_path):
    sections = TOY | {"model": {"rank": 2, "iterations": 2}, "output": {"path": "out"}}
    return write(tmp_path / "job.yaml", yaml.safe_dump(sections))


def call(*command, cwd, **environment):
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | environment
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def live_run(folder):
    run = folder / "out/runs" / (folder / "out/CURRENT").read_text()
    return json.loads((run / "manifest.json").read_text()), pd.read_parquet(run / "recommendations")


@pytest.fixture
def repository(tmp_path):
    """The checkout's files as they are now, committed to a repository of their own."""
    copy = tmp_path / "repository"
    shutil.copytree(
        ROOT / "recsys_spark", copy / "recsys_spark", ignore=shutil.ignore_patterns("__*e__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        call("git", *command, cwd=copy)
    return copy


def install(tmp_path, repository, origin):
    """Into the virtual environment tmp_path/env. Returns its folder of packages."""
    requirement = f"git+{repository.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", cwd=repository)
        (requirement,) = (repository / "dist").glob("*.whl")
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    # The libraries are borrowed. A path in a .pth file doesn't bring the editable install along.
    (site,) = (tmp_path / "env/lib").glob("*/site-packages")
    call("env/bin/pip", "install", "--no-deps", requirement, cwd=tmp_path)
    write(site / "borrowed.pth", sysconfig.get_path("purelib"))
    where = call(
        "env/bin/python", "-c", "import recsys_spark as r; print(r.__file__)", cwd=tmp_path
    )
    assert where.stdout.startswith(str(site))
    return site


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs_the_job(tmp_path, repository, job, origin):
    install(tmp_path, repository, origin)

    done = call("env/bin/recsys-spark", "run", job, cwd=tmp_path)

    assert len(live_run(tmp_path)[1]) == 5
    assert done.stdout == ""
    assert all(line[19:25] == " INFO " for line in done.stderr.splitlines()), done.stderr


LIBRARY_USER = """
import recsys_spark
from pyspark.sql import SparkSession
from recsys_spark.ml import ALS

settings = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.master(MASTER).config(map=settings).getOrCreate()
rows = spark.createDataFrame([("a", 1, 5), ("a", 2, 4), ("b", 1, 5), ("b", 3, 5)])
rows = rows.toDF("user", "item", "rating")
lists = ALS(rank=2).fit(rows).recommendForAllUsers(3, exclude=rows)
print(sorted((user, [item for item, _ in best]) for user, best in lists.collect()))
job = {"source": {"user": "user", "item": "item"}, "output": {"path": "out"}}
print(recsys_spark.run(job, events=rows).list_of("b"))
"""


@pytest.mark.parametrize("master", ["local-cluster[2,1,1024]", "local[2]"])
def test_the_library_works_from_a_wheel_that_the_workers_lack(tmp_path, repository, master):
    assert (install(tmp_path, repository, "wheel") / "recsys_spark/py.typed").exists()
    call(sys.executable, "-m", "venv", "--without-pip", "bare", cwd=tmp_path)
    (site,) = (tmp_path / "bare/lib").glob("*/site-packages")
    write(site / "borrowed.pth", sysconfig.get_path("purelib"))
    program = write(tmp_path / "program.py", LIBRARY_USER.replace("MASTER", repr(master)))
    environment = {"PYSPARK_PYTHON": str(tmp_path / "bare/bin/python"), "PYTHONPATH": ""}

    done = call("env/bin/python", program, cwd=tmp_path, SPARK_LOCAL_IP="127.0.0.1", **environment)

    assert done.stdout.splitlines()[-2:] == ["[('a', [3]), ('b', [2])]", "['2']"]


def test_spark_submit_runs_from_a_hive_table_on_separate_executors(tmp_path, job):
    rows = write(tmp_path / "rows", "a,x,5\na,y,4\nb,x,5\nb,z,5\n")
    create = (
        "create table stars (user string, item string, rating int) partitioned by (dt string) "
        "row format delimited fields terminated by ','; "
        f"load data local inpath '{rows}' into table stars partition (dt='20260315')"
    )
    call(
        "spark-sql",
        "--master",
        "local[1]",
        "--conf",
        "spark.ui.enabled=false",
        "-e",
        create,
        cwd=tmp_path,
        SPARK_LOCAL_IP="127.0.0.1",
    )
    hive = {
        "source": {
            "path": None,
            "table": "stars",
            "partition": {"column": "dt", "format": "yyyyMMdd"},
        },
        "model": {"exchange": "shuffle", "iterations": 6},
        "export": {"table": {"name": "lists"}},
    }
    overlay = write(tmp_path / "hive.yaml", yaml.safe_dump(hive))

    submit = "spark-submit", "--master", "local-cluster[2,1,1024]", ROOT / "jobs/pipeline.py"
    done = call(*submit, job, overlay, cwd=tmp_path, SPARK_LOCAL_IP="127.0.0.1")

    manifest, lists = live_run(tmp_path)
    assert (manifest["date"], manifest["exports"]) == ("2026-03-15", {"table": "lists"})
    assert dict(zip(lists["user"], lists["items"].map(list), strict=True)) == {
        "a": ["z"],
        "b": ["y"],
    }
    assert "DAGScheduler" not in done.stdout + done.stderr


def test_a_terminal_gets_bars_and_a_summary_and_only_loopback_listens(tmp_path, job):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    process = psutil.Popen(
        [SCRIPTS / "recsys-spark", "run", job],
        cwd=tmp_path,
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    shown, addresses = b"", set()
    while True:
        running = process.poll() is None
        with suppress(BlockingIOError):
            while True:
                shown += os.read(screen, 65536)
        if not running:
            break
        with suppress(psutil.Error):
            for child in process.children(recursive=True):
                sockets = child.net_connections()
                addresses |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        time.sleep(0.3)
    os.close(screen)
    os.close(terminal)

    assert process.returncode == 0
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "━" in shown.decode() and b"17 ratings, 5 users, 6 items" in shown
    assert b"WARN" not in shown


def test_ctrl_c_gets_a_line(tmp_path, job):
    command = [SCRIPTS / "recsys-spark", "run", job]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "encode: started" in line)
        time.sleep(1)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        said = process.stderr.read().splitlines()
    assert process.returncode == 130
    assert [line[:18] for line in said if " INFO " not in line] == ["Error: Interrupted"], said
