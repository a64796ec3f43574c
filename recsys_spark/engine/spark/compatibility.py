"""Refuses versions of Spark, Java and Python that would fail together in the middle of a run."""

from importlib.util import find_spec

from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.errors import ConfigError

_ARROW_ALLOCATOR = "org.apache.arrow.memory.RootAllocator"
_FIRST_ARROW_FOR_JAVA_21 = 13


def refuse_on_connect(spark: SparkSession, what: str) -> None:
    if is_remote(spark):
        raise ConfigError(f"{what} needs a JVM, which Spark Connect lacks. Use a classic session.")


def check_versions(spark: SparkSession) -> None:
    """Looks at the driver only, and starts no Spark job."""
    if not spark.version.startswith("3."):
        return
    if not find_spec("distutils"):
        raise ConfigError(
            f"pyspark {spark.version} needs distutils, which this Python lacks. "
            "Install it with: pip install setuptools"
        )
    jvm = internals.jvm(spark.sparkContext)
    java = int(jvm.System.getProperty("java.specification.version").split(".")[0])
    if java >= 21 and _arrow_version(jvm) < _FIRST_ARROW_FOR_JAVA_21:
        raise ConfigError(
            f"The Arrow library of Spark {spark.version} does not work on Java {java}. "
            "Point JAVA_HOME at Java 17, or use pyspark 4."
        )


def _arrow_version(jvm: internals.Java) -> int:
    """Spark 3.5 comes with 12, which a vendor's build may replace."""
    version = jvm.Class.forName(_ARROW_ALLOCATOR).getPackage().getImplementationVersion()
    return int((version or "0").split(".")[0])
