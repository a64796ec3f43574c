"""A session with Delta, and with Iceberg where it has a release for this Spark.

It is started with the very --packages and --conf that the job's errors advise.
"""

import re

import pytest
from pyspark import __version__

from recsys_spark.engine.spark import connectors
from recsys_spark.engine.spark.local_machine import BRIEF_JOB
from recsys_spark.engine.spark.session import spark_session
from tests.helpers import config_of

SCALA = "2.12" if __version__.startswith("3.") else "2.13"  # as in PyPI's builds
ADVICE = {kind: connectors.lake_advice(kind, __version__, SCALA) for kind in ("delta", "iceberg")}
SUPPORTED = [kind for kind, advice in ADVICE.items() if advice.startswith("Give")]


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    home, advice = tmp_path_factory.mktemp("lake"), " ".join(ADVICE[kind] for kind in SUPPORTED)
    settings = dict(re.findall(r"--conf ([\w.]+)=([\w.]+)", advice)) | {
        "spark.jars.packages": ",".join(re.findall(r"`--packages ([^ `]+)", advice)),
        # Only Unity Catalog needs these, and not every mirror of Maven Central has them.
        "spark.jars.excludes": ",".join(
            f"io.unitycatalog:unitycatalog-{part}" for part in ("client", "hadoop")
        ),
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": " ".join([*BRIEF_JOB, f"-Dderby.system.home={home}"]),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    if "iceberg" in SUPPORTED:
        settings |= {
            "spark.sql.catalog.lake": connectors.ICEBERG_CATALOG,
            "spark.sql.catalog.lake.type": "hadoop",
            "spark.sql.catalog.lake.warehouse": str(home / "iceberg"),
        }
        settings["spark.sql.extensions"] += (
            ",org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
        )
    with spark_session(config_of(spark=settings).session) as session:
        yield session


@pytest.fixture(params=list(ADVICE))
def kind(request):
    if request.param not in SUPPORTED:
        pytest.skip(f"{request.param} has no release for Spark {__version__}")
    return request.param


@pytest.fixture
def database(spark, kind, tmp_path):
    name = "lake." * (kind == "iceberg") + tmp_path.name
    spark.sql(f"CREATE DATABASE {name}")
    return name
