"""The job on YARN, with its source and output on HDFS."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from recsys_spark.reader import recommendations
from tests.cluster.readers import current, manifest, stored_lists
from tests.helpers import ROOT, daily_log, documented, write
from tests.processes import Job
from tests.two_stage.logs import with_trends_and_sequences

pytestmark = pytest.mark.cluster

NO_UI = {"spark.ui.enabled": "false"}
SMALL = {"model": {"name": "als", "rank": 4, "iterations": 2, "alpha": 2, "regularization": 0.1}}


def on_hdfs(job, yarn, folder):
    """Writes job.yaml with the source and the output moved to HDFS, and returns the output."""
    yarn.write(f"{folder.name}/log.parquet", Path(job["source"]["path"]).read_bytes())
    source = job["source"] | {"path": f"hdfs:///{folder.name}/log.parquet"}
    output = {"path": f"/{folder.name}/out"}  # without a scheme, it is on the default file system
    moved = job | {"source": source, "output": output, "spark": NO_UI | job.get("spark", {})}
    write(folder / "job.yaml", yaml.safe_dump(moved))
    return f"{folder.name}/out"


@pytest.fixture
def submit(yarn, environment, tmp_path):
    """Without `make dist`: the executors use this Python."""

    def submit(mode, *arguments, script="pipeline.py", flags=()):
        command = ["spark-submit", "--master", "yarn", "--deploy-mode", mode, *flags]
        command += ["--num-executors", 1, "--executor-cores", 2, "--files", "job.yaml"]
        for setting in (f"spark.pyspark.python={sys.executable}", "spark.yarn.maxAppAttempts=1"):
            command += ["--conf", setting]
        command += [ROOT / "jobs" / script, "job.yaml", *arguments]
        return Job(tmp_path, *command, env=environment | {"HADOOP_CONF_DIR": str(yarn.conf)})

    return submit


def run_locally(job, folder, environment):
    write(folder / "local.yaml", yaml.safe_dump(job | {"output": {"path": "local"}}))
    command = "recsys-spark", "run", "local.yaml", "--date", "2026-03-15", "--run-id", "here"
    Job(folder, *command, env=environment).succeeds()
    rows = pd.read_parquet(folder / "local/runs/here/recommendations")
    return dict(zip(rows["user"], rows["items"].map(list), strict=True))


@pytest.mark.yarn_smoke
def test_a_short_job_in_cluster_mode_gives_the_local_lists(yarn, submit, environment, tmp_path):
    job = SMALL | {"source": daily_log(tmp_path), "recommend": {"k": 5}}
    output = on_hdfs(job, yarn, tmp_path)

    submit("cluster", "--date", "2026-03-15").succeeds()

    lists = stored_lists(yarn, output, current(yarn, output))
    assert lists == run_locally(job, tmp_path, environment)
    assert "--conf spark.executor.memoryOverhead=1024m" in yarn.last_driver_log()


@pytest.fixture(scope="module")
def two_stages(tmp_path_factory, environment):
    """A job with every default, and the lists of its local run."""
    folder, log = tmp_path_factory.mktemp("local"), with_trends_and_sequences()
    log["time"] -= pd.Timedelta(days=13)  # to end on the recipes' date
    log.to_parquet(folder / "log.parquet", coerce_timestamps="ms")
    job = {"source": {"path": str(folder / "log.parquet"), **{name: name for name in log}}}
    return job, run_locally(job, folder, environment)


@pytest.mark.parametrize("mode", ["cluster", "client"])
def test_the_documented_recipe_gives_the_local_lists(
    yarn, two_stages, fetched, environment, start_redis, tmp_path, mode
):
    (job, local_lists), server = two_stages, start_redis(password="hunter2")
    output, export = on_hdfs(job, yarn, tmp_path), {"url": server.url, "password": "hunter2"}
    write(tmp_path / "redis.yaml", yaml.safe_dump({"export": {"redis": export}}))
    (tmp_path / "dist").symlink_to(fetched("dist"))
    recipe = documented("reference/deployment.md", f"**YARN, {mode} mode**")
    environment = environment | {"HADOOP_CONF_DIR": str(yarn.conf), "PYTHONPATH": ""}

    done = Job(tmp_path, "sh", "-ec", recipe, env=environment).succeeds()

    live = current(yarn, output)
    assert manifest(yarn, output, live)["ranker"]["chosen"] in ("gbdt", "blend")
    assert stored_lists(yarn, output, live) == local_lists
    assert recommendations(server.client, "u7")["items"] == local_lists["u7"]
    said = done.output + yarn.last_driver_log()
    assert "recommend: finished" in said
    assert "hunter2" not in said and "lack of memory" not in said


@pytest.mark.parametrize(("mode", "failed", "held"), [("cluster", 1, 1), ("client", 2, 3)])
def test_a_failed_and_a_held_run_reach_the_submitter(yarn, submit, tmp_path, mode, failed, held):
    job = {"source": daily_log(tmp_path, last_day_rows=30), "model": {"name": "popular"}}
    output = on_hdfs(job, yarn, tmp_path)

    submit(mode, "--run-id", "failed", "--set", "source.user=missing").ends_with(failed)
    submit(mode, "--run-id", "held").ends_with(held)

    ended = [manifest(yarn, output, name) for name in ("failed", "held")]
    assert [(run["status"], run["exit_status"]) for run in ended] == [("failed", 2), ("held", 3)]
    assert "CURRENT" not in yarn.names(output)


def test_check_names_the_overhead_that_the_containers_lack(yarn, submit, tmp_path):
    on_hdfs({"source": daily_log(tmp_path)}, yarn, tmp_path)
    flags = ["--executor-memory", "3g"]

    submit("cluster", script="check.py", flags=flags).ends_with(1)

    advice = yarn.last_driver_log().split("Give spark-submit ")[1].splitlines()[0].rstrip(".")
    assert advice == (
        "--conf spark.executor.memoryOverhead=3072m --conf spark.driver.memoryOverhead=2048m"
    )
    submit("cluster", script="check.py", flags=flags + advice.split()).succeeds()


def test_check_finds_that_a_table_may_not_be_created_or_altered(hdfs, environment, tmp_path):
    """The metastore grants what HDFS grants on the table's folder, or on its database's."""
    authorisation = "org.apache.hadoop.hive.ql.security.authorization"
    settings = {
        "spark.sql.warehouse.dir": f"{hdfs.url}/{tmp_path.name}/warehouse",
        "spark.hadoop.hive.metastore.pre.event.listeners": (
            f"{authorisation}.AuthorizationPreEventListener"
        ),
        "spark.hadoop.hive.security.metastore.authorization.manager": (
            f"{authorisation}.StorageBasedAuthorizationProvider"
        ),
    }
    job = {"source": daily_log(tmp_path), "model": {"name": "popular"}, "spark": settings}
    output = on_hdfs(job | {"export": {"table": {"name": "lists"}}}, hdfs, tmp_path)
    hdfs.make_folder(f"{tmp_path.name}/warehouse", 755)
    hdfs.make_folder(output, 777)
    hdfs.make_folder(f"{output}/_locks", 777)

    def call(command, user):
        more = {"HADOOP_CONF_DIR": str(hdfs.conf)} | ({"HADOOP_USER_NAME": user} if user else {})
        return Job(tmp_path, "recsys-spark", command, "job.yaml", env=environment | more)

    call("run", None).succeeds()
    assert "cannot alter lists" in call("check", "guest").ends_with(2).output
    on_hdfs(job | {"export": {"table": {"name": "others"}}}, hdfs, tmp_path)
    assert "cannot create others" in call("check", "guest").ends_with(2).output
    call("check", None).succeeds()
