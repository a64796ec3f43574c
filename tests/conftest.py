import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.lazy import LazySession
from recsys_spark.engine.spark.local_machine import BRIEF_JOB, JVM_OPTIONS
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.base import Workspace
from recsys_spark.pipeline.runner import run_stages
from tests.helpers import as_on_a_cluster, config_of
from tests.made_up_runs import Shop
from tests.redis_servers import RedisServer
from tests.released_job import ReleasedJob, working_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session, started as the command starts its own, with an embedded Hive metastore.

    With SPARK_REMOTE, it is a session of that Spark Connect server.
    """
    if "SPARK_REMOTE" in os.environ:
        with spark_session(SessionSpec({})) as session:
            yield session
        return
    home = tmp_path_factory.mktemp("spark")
    options = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": " ".join(
            [*JVM_OPTIONS, *BRIEF_JOB, f"-Dderby.system.home={home}"]
        ),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.adaptive.enabled": "false",  # as for any small local source
        "spark.sql.adaptive.coalescePartitions.initialPartitionNum": "4",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
    }
    with spark_session(config_of(spark=options).session) as session:
        yield session
        # Workers are reused, so these have imported whatever any task needed.
        tasks = session.sparkContext.parallelize(range(8), 8)
        loaded = tasks.flatMap(lambda _: list(__import__("sys").modules)).collect()
        ours = sorted({name for name in loaded if name.startswith(("recsys_spark", "tests"))})
        assert not {"pydantic", "typer", "rich"} & set(loaded), ours


@pytest.fixture(scope="module", params=["with local shortcuts", "as on a cluster"])
def either_way(request, spark):
    """Runs the module's tests twice. Request it from all of them, or from none."""
    with as_on_a_cluster(spark) if "cluster" in request.param else nullcontext():
        yield


@pytest.fixture(scope="session")
def datasets():
    folder = os.environ.get("RECSYS_SPARK_DATASETS")
    if not folder:
        pytest.skip("set RECSYS_SPARK_DATASETS to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def workspace(spark, tmp_path):
    return Workspace(Location(spark, str(tmp_path / "scratch")))


@pytest.fixture
def job_file(tmp_path):
    """Writes config sections to a file, with tmp_path/out as the output."""

    def write(sections):
        file = tmp_path / "job.yaml"
        file.write_text(yaml.safe_dump({"output": {"path": str(tmp_path / "out")}, **sections}))
        return file

    return write


@pytest.fixture
def run_job(spark, job_file):
    def run(sections, *overrides, **arguments):
        return run_stages(spark, load_config([job_file(sections)], overrides), **arguments)

    return run


@pytest.fixture
def start_redis(tmp_path_factory):
    if not shutil.which("redis-server"):
        end = pytest.fail if os.environ.get("RECSYS_SPARK_REQUIRE_REDIS") else pytest.skip
        end("redis-server is not on the path; `make test` gets one")
    started = []

    def start(*options, kind=RedisServer, **more):
        started.append(kind(tmp_path_factory.mktemp("redis"), *options, **more))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def shop(request, tmp_path):
    """It starts Spark only if a test's exports need it."""
    return Shop(LazySession(lambda: request.getfixturevalue("spark")), tmp_path / "it's out")


@pytest.fixture
def no_spark():
    return LazySession(lambda: pytest.fail("Spark was started"))


@pytest.fixture
def released(spark, tmp_path, start_redis, capsys, monkeypatch):
    """The job of format 1, moved to tmp_path."""
    server = start_redis()
    monkeypatch.setenv("REDIS_URL", server.url)
    with working_in(spark, tmp_path):
        yield ReleasedJob(spark, tmp_path, server, capsys)


@pytest.fixture
def published(released):
    """A job with the runs `first` and `second` and every export, at no cost in training."""
    return released.as_if_written_here()
