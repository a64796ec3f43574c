"""How the config's `spark` section meets spark-submit, and a session that is running already."""

import json
import logging
import os
import sys
from pathlib import Path

import pytest

from recsys_spark.engine.spark.session import spark_session
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.errors import ConfigError
from tests.helpers import ROOT, TOY, write
from tests.processes import Job, free_port

PRINT_SETTINGS = """
import json, sys
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.engine.spark.spec import SessionSpec

wanted = json.loads(sys.argv[1])
with spark_session(SessionSpec(wanted)) as spark:
    print("found:", json.dumps({key: spark.conf.get(key, None) for key in wanted}))
"""

IN_A_NOTEBOOK = """
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
sys.path.insert(0, sys.argv[1])  # on the driver alone
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.engine.spark.spec import SessionSpec

for _ in range(2):
    with spark_session(SessionSpec({})):
        tasks = spark.sparkContext.parallelize([0], 1)
        print("code", *tasks.map(lambda _: __import__("recsys_spark").__file__).collect())
"""


def submit(folder, script, *arguments, flags, **environment):
    environment |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = "spark-submit", "--conf", "spark.ui.enabled=false", *flags
    file = write(folder / "script.py", script)
    return Job(folder, *command, file, *arguments, env=os.environ | environment).succeeds().output


@pytest.mark.slow
def test_the_config_wins_over_spark_defaults_and_flags_win_over_it(tmp_path):
    # Each key's value in spark-defaults.conf, in the config, and in the end.
    cases = {
        "spark.sql.shuffle.partitions": ("7", "8", "8"),
        "spark.task.maxFailures": ("7", "8", "9"),
        "spark.network.timeout": ("70s", "80s", "70s"),  # the flag repeats the file
        "spark.executor.cores": ("7", "8", "7"),  # and so does a named flag
        "spark.driver.memory": ("700m", "8g", "700m"),
    }
    defaults = "".join(f"{key}  {values[0]} \n" for key, values in cases.items())
    write(tmp_path / "conf/spark-defaults.conf", defaults)
    flags = ["--conf", "spark.task.maxFailures=9", "--conf", "spark.network.timeout=70s"]
    flags += ["--master", "local[1]", "--executor-cores", "7"]
    wanted = json.dumps({key: values[1] for key, values in cases.items()})

    said = submit(tmp_path, PRINT_SETTINGS, wanted, flags=flags, SPARK_CONF_DIR=tmp_path / "conf")

    found = json.loads(said.split("found: ")[1].splitlines()[0])
    assert found == {key: values[2] for key, values in cases.items()}
    assert "cannot set spark.driver.memory: pass --driver-memory" in said
    assert "config's spark.task.maxFailures is not used" in said
    assert "config's spark.sql.shuffle.partitions" not in said


@pytest.mark.main_job
def test_a_running_session_takes_what_it_can_and_gets_its_own_back(spark, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("recsys_spark"), "propagate", True)
    applied = {"spark.sql.shuffle.partitions": "11", "spark.sql.files.maxPartitionBytes": "1m"}
    fixed = {"spark.executor.memory": "9g", "spark.sql.warehouse.dir": "/", "spark.hadoop.a": "b"}
    before = spark.sql("SET").collect()

    with spark_session(SessionSpec(applied | fixed | {"spark.master": "local[2]"})) as session:
        assert session is spark and {key: spark.conf.get(key) for key in applied} == applied

    assert spark.sql("SET").collect() == before
    assert f"cannot set {', '.join(fixed)}." in caplog.text


@pytest.mark.slow
def test_a_running_session_s_executors_get_the_code(tmp_path):
    said = submit(tmp_path, IN_A_NOTEBOOK, ROOT, flags=["--master", "local-cluster[1,1,1024]"])
    places = [line for line in said.splitlines() if line.startswith("code ")]
    assert len(places) == 2 and all("recsys_spark_code.zip" in place for place in places)


def test_a_connect_server_that_is_not_there_is_a_quick_error(monkeypatch):
    monkeypatch.setattr("pyspark.sql.SparkSession.getActiveSession", lambda: None)
    spec = SessionSpec({"spark.remote": f"sc://127.0.0.1:{free_port()}"})
    with pytest.raises(ConfigError, match="No Spark Connect server answers"), spark_session(spec):
        pass


def test_a_classic_session_does_not_stand_in_for_a_connect_server(spark):
    spec = SessionSpec({"spark.remote": f"sc://127.0.0.1:{free_port()}"})
    with pytest.raises(ConfigError, match="has a classic Spark session"), spark_session(spec):
        pass


@pytest.mark.slow
def test_a_package_that_cannot_be_fetched_is_named(tmp_path):
    ivy = '<ivysettings><settings defaultResolver="a"/><resolvers><chain name="a"/></resolvers>'
    ivy += "</ivysettings>"
    settings = {"spark.jars.packages": "some:package:1", "spark.jars.ivy": str(tmp_path)}
    settings["spark.jars.ivySettings"] = write(tmp_path / "ivy.xml", ivy)  # with no repository
    job = write(
        tmp_path / "job.yaml", json.dumps(TOY | {"output": {"path": "out"}, "spark": settings})
    )
    done = Job(tmp_path, sys.executable, "-m", "recsys_spark", "check", job).ends_with(2)
    assert "Spark cannot fetch some:package:1" in done.output
