"""The jars and settings that Spark needs for Delta, Iceberg and S3, and errors that name them."""

from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.compatibility import refuse_on_connect
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.errors import ConfigError

# A release of each connector, by the version of Spark that it was built for.
# Spark 3.5 is built for Scala 2.12 and 2.13, and Spark 4 only for 2.13.
_PACKAGES = {
    "delta": {
        "3.5": "io.delta:delta-spark_{scala}:3.3.2",
        **{spark: f"io.delta:delta-spark_{spark}_2.13:4.4.1" for spark in ("4.0", "4.1", "4.2")},
        "4.3": "io.delta:delta-spark_4.3_2.13:4.5.0",
    },
    "iceberg": {
        built_for[:3]: f"org.apache.iceberg:iceberg-spark-runtime-{built_for}:1.12.0"
        for built_for in ("3.5_{scala}", "4.0_2.13", "4.1_2.13")
    },
}
ICEBERG_CATALOG = "org.apache.iceberg.spark.SparkCatalog"
_CLASSES = {"delta": "org.apache.spark.sql.delta.catalog.DeltaCatalog", "iceberg": ICEBERG_CATALOG}
_SESSION_CATALOG = "spark.sql.catalog.spark_catalog"
_DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    _SESSION_CATALOG: _CLASSES["delta"],
}


def advice(spark: SparkSession, kind: str) -> str:
    """Says how to start this version of Spark with the connector: delta, iceberg or s3a."""
    if is_remote(spark):
        return "Add it to the Spark Connect server."
    jvm = internals.jvm(spark)
    if kind == "s3a":
        hadoop = jvm.org.apache.hadoop.util.VersionInfo.getVersion()
        return f"Give {_flags(f'org.apache.hadoop:hadoop-aws:{hadoop}', {})}"
    return lake_advice(kind, spark.version, jvm.scala.util.Properties.versionNumberString())


def lake_advice(kind: str, spark_version: str, scala_version: str) -> str:
    version, scala = (".".join(each.split(".")[:2]) for each in (spark_version, scala_version))
    packages = _PACKAGES[kind]
    opening = "Give"
    if version not in packages:
        opening = f"We know of no release for Spark {version}. With Spark {max(packages)}, give"
        version = max(packages)
    settings = _DELTA_SETTINGS if kind == "delta" else {}
    return f"{opening} {_flags(packages[version].format(scala=scala), settings)}"


def _flags(package: str, settings: dict[str, str]) -> str:
    flags = "".join(f" --conf {key}={value}" for key, value in settings.items())
    return (
        f"spark-submit `--packages {package}{flags}`. Without spark-submit, "
        "use the config's `spark` section, where --packages is spark.jars.packages."
    )


def require(spark: SparkSession, kind: str, needed_by: str) -> None:
    """Refuses to go on unless the session can use tables of `kind`: delta or iceberg."""
    if kind == "iceberg":
        refuse_on_connect(spark, f"Iceberg in {needed_by}")
    if not (_has_delta(spark) if kind == "delta" else _has_class(spark, _CLASSES[kind])):
        raise _missing(spark, kind, needed_by)


def _has_delta(spark: SparkSession) -> bool:
    """A vendor's Spark, such as Databricks', has Delta's SQL built in, with classes of its own."""
    if not is_remote(spark) and _has_class(spark, _CLASSES["delta"]):
        return spark.conf.get(_SESSION_CATALOG, None) not in (None, "builtin")
    return internals.parses(spark, "DESCRIBE HISTORY events LIMIT 1")


def check_configured(spark: SparkSession) -> None:
    """Refuses a catalog whose jar is missing. Spark would fail at some later query."""
    for key, value in () if is_remote(spark) else spark.sparkContext.getConf().getAll():
        if key.startswith("spark.sql.catalog.") and key.count(".") == 3:
            for kind in _CLASSES:
                if f".{kind}." in value and not _has_class(spark, value):
                    raise _missing(spark, kind, key)


def _missing(spark: SparkSession, kind: str, needed_by: str) -> ConfigError:
    return ConfigError(f"{needed_by} needs {kind.title()}'s Spark connector. {advice(spark, kind)}")


def _has_class(spark: SparkSession, name: str) -> bool:
    try:
        internals.jvm(spark).Thread.currentThread().getContextClassLoader().loadClass(name)
    except Py4JJavaError:
        return False
    return True
