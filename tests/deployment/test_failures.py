"""Processes are killed and overlap, while readers watch."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date
from functools import cache, partial
from itertools import cycle, takewhile
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest

from recsys_spark.reader import carousels, recommendations
from tests.helpers import ROOT, daily_log, lists_of
from tests.processes import Job, free_port, wait_for

pytestmark = pytest.mark.deployment

MODEL = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 6, "blocks": 2}
USERS = [str(user) for user in range(200)]


def served(folder, client):
    """What the readers of Redis, the run's folder and the JSON export get, by version."""
    answers = [recommendations(client, user) for user in USERS]
    for user, answer in zip(USERS, answers, strict=True):
        yield answer["version"].split("~")[0], {user: answer["items"]}
    live = (folder / "out/CURRENT").read_text()
    rows = pd.read_parquet(folder / "out/runs" / live / "recommendations")
    assert len(rows) == len(USERS)
    yield live, dict(zip(rows["user"], rows["items"].map(list), strict=True))
    live = (folder / "json/CURRENT").read_text()
    lines = [
        line for file in folder.glob(f"json/{live}/part-*") for line in file.read_text().split()
    ]
    assert len(lines) == len(USERS)
    yield live, {row["user"]: row["items"] for row in map(json.loads, lines)}


@contextmanager
def watching(folder, client):
    """Gives each list that a reader saw, by version and user."""
    seen, stop = {}, []

    def watch():
        while not stop:
            for version, lists in served(folder, client):
                for user, items in lists.items():
                    assert seen.setdefault(version, {}).setdefault(user, items) == items
            time.sleep(0.3)

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            yield seen
        finally:
            stop.append(True)
        watcher.result()


def stored_lists(folder, run_id, table="recommendations"):
    rows = pd.read_parquet(folder / "out/runs" / run_id / table)
    return dict(zip(rows["user"], rows["items"].map(list), strict=True))


@pytest.fixture
def night(tmp_path, start_redis):
    server = start_redis()
    export = {"redis": {"url": server.url}, "json": {"path": str(tmp_path / "json")}}
    return {"source": daily_log(tmp_path), "model": MODEL, "export": export}, server.client


def test_a_driver_killed_in_each_stage_serves_whole_versions_and_resumes(
    night, job_file, run_job, tmp_path
):
    job, client = night
    undisturbed = lists_of(run_job(job, "export=null", f"output.path={tmp_path}/calm"))
    job["export"]["table"] = {"name": "lists"}
    job["export"]["redis"]["max_lists_per_second"] = 100
    command = sys.executable, Path(__file__).with_name("watched_job.py"), "run", job_file(job)
    Job(tmp_path, *command, "--date", "2026-03-15", "--run-id", "before").succeeds()
    moments = [
        *(lambda job, text=text: job.has_said(text) for text in ("ingest: st", "encode: st")),
        *(lambda job, text=text: job.has_said(text) for text in ("train: 2 of", "recommend: st")),
        lambda job: job.has_said("export: st") and client.keys("recs:v:2*"),
        lambda job: job.has_said("export: st") and client.get("recs:current") != "before",
    ]

    with watching(tmp_path, client) as seen:
        for moment in moments:
            attempt = Job(tmp_path, *command, "--date", "2026-03-16", "--resume")
            wait_for(lambda attempt=attempt, moment=moment: moment(attempt))
            attempt.kill()
            assert (tmp_path / "out/CURRENT").read_text() == "before"
        last = Job(tmp_path, *command, "--date", "2026-03-16", "--resume")
        last.succeeds()

    live = (tmp_path / "out/CURRENT").read_text()
    assert last.has_said(f"Resuming run {live} at export")
    assert seen == {"before": stored_lists(tmp_path, "before"), live: undisturbed}
    assert {version for version, _ in served(tmp_path, client)} == {live}
    assert set((tmp_path / "table.log").read_text().splitlines()) == {"before=200", f"{live}=200"}
    assert set(client.hkeys("recs:versions")) == {"before", live}


def test_a_driver_killed_during_export_never_mixes_the_carousels_of_two_nights(
    night, job_file, run_job, tmp_path
):
    job, client = night
    job["lists"] = {"again": {"only_seen": True}, "more": {"leave_out": "main", "k": 5}}
    run_job(job, run_id="before", day=date(2026, 3, 15))
    job["export"]["redis"]["max_lists_per_second"] = 200
    command = sys.executable, "-m", "recsys_spark", "run", job_file(job), "--resume"
    answers, stop = [], []

    def read():
        for user in takewhile(lambda _: not stop, cycle(USERS)):
            answers.append((user, carousels(client, user)))
            time.sleep(0.01)

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            for moment in (
                lambda: client.keys("recs:v:2*:users:*"),
                lambda: client.keys("recs:v:2*:lists:more:*"),
                lambda: client.get("recs:current") != "before",
            ):
                attempt = Job(tmp_path, *command)
                attempt.wait_until_said("export: st")
                wait_for(moment)
                attempt.kill()
            Job(tmp_path, *command).succeeds()
        finally:
            stop.append(True)
        reading.result()

    stored = cache(partial(stored_lists, tmp_path))
    tables = {"main": "recommendations", "again": "lists/again", "more": "lists/more"}
    nights = [lists["main"]["version"].split("~")[0] for _, lists in answers]
    assert set(nights) == {"before", (tmp_path / "out/CURRENT").read_text()} != {"before"}
    for run_id, (user, lists) in zip(nights, answers, strict=True):
        got = {name: each["items"] for name, each in lists.items()}
        assert got == {name: stored(run_id, table)[user] for name, table in tables.items()}


def test_overlapping_runs_leave_one_consistent_version(night, job_file, run_job, tmp_path):
    job, client = night
    run_job(job, run_id="before")
    job["export"]["redis"]["max_lists_per_second"] = 15
    command = sys.executable, "-m", "recsys_spark", "run", job_file(job)

    with watching(tmp_path, client) as seen:
        both = [Job(tmp_path, *command, "--run-id", n, "--set", f"model.seed={n}") for n in (1, 2)]
        for each in both:
            each.succeeds()

    assert any("Waiting for another process" in each.log.read_text() for each in both)
    assert seen == {version: stored_lists(tmp_path, version) for version in seen}
    assert {version for version, _ in served(tmp_path, client)} in ({"1"}, {"2"})


@pytest.fixture
def standalone(tmp_path):
    """A master and two workers, on whose path there is no Python of ours."""
    home, port, started = Path(pyspark.__file__).parent, free_port(), []
    environment = {key: os.environ[key] for key in ("JAVA_HOME", "HOME") if key in os.environ}
    environment |= {"PATH": "/usr/bin:/bin", "SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    environment["PATH"] += f":{Path(shutil.which('java') or '.').parent}"
    url = f"spark://127.0.0.1:{port}"

    def start(kind, *options):
        command = home / "bin/spark-class", f"org.apache.spark.deploy.{kind}"
        places = "--host", "127.0.0.1", "--webui-port", free_port()
        started.append(Job(tmp_path, *command, *places, *options, env=environment))
        return started[-1]

    try:
        start("master.Master", "--port", port)
        sizes = "--cores", 1, "--memory", "1g"
        workers = [start("worker.Worker", *sizes, "-d", tmp_path / name, url) for name in "ab"]
        for worker in workers:
            wait_for(lambda worker=worker: worker.has_said("Successfully registered"))
        yield [home / "bin/spark-submit", "--master", url], environment, workers
    finally:
        for daemon in started:
            daemon.kill()


def test_the_dist_runs_on_bare_workers_and_outlives_an_executor(
    standalone, night, job_file, run_job, tmp_path, request
):
    (submit, environment, workers), (job, client), dist = standalone, night, tmp_path / "dist"
    subprocess.run([ROOT / "scripts/build-dist", dist], check=True)
    job["model"] = MODEL | {"exchange": "shuffle", "iterations": 8}
    undisturbed = lists_of(run_job(job, "export=null", f"output.path={tmp_path}/calm"))
    shutil.unpack_archive(dist / "environment.tar.gz", tmp_path / "driver")
    settings = [
        f"spark.pyspark.driver.python={tmp_path}/driver/bin/python",
        *(
            "spark.driver.host=127.0.0.1",
            "spark.ui.enabled=false",
            "spark.sql.shuffle.partitions=2",
        ),
    ]
    submit += [part for setting in settings for part in ("--conf", setting)]
    script = dist / "pipeline.py", job_file(job)

    bare = Job(
        tmp_path, *submit, "--conf", "spark.pyspark.python=nothing", *script, env=environment
    )
    assert bare.process.wait(300) == 2 and bare.has_said("The executors cannot run Python")

    submit += ["--archives", f"{dist}/environment.tar.gz#environment"]
    submit += ["--conf", "spark.pyspark.python=./environment/bin/python"]
    run = Job(tmp_path, *submit, "--py-files", dist / "recsys_spark.zip", *script, env=environment)
    request.addfinalizer(lambda: run.process.poll() is None and run.kill())
    wait_for(lambda: run.has_said("train: 2 of"), 300)
    for process in workers[0].process.children(recursive=True):  # the executor and its Python
        with suppress(psutil.NoSuchProcess):
            process.kill()
    run.succeeds()

    assert run.has_said("Lost executor")
    assert {user: recommendations(client, user)["items"] for user in USERS} == undisturbed
