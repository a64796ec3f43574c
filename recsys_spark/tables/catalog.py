"""Looks up what Spark's catalogs know of a table."""

import re

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from recsys_spark.config.fields import LAKE_FORMATS, LakeFormat
from recsys_spark.engine.spark import connectors
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.tables.columns import quoted

_DELTA_PATH = re.compile(r"(?i)delta\s*\.\s*`.*/")
_NO_CONNECTOR = re.compile(r"(?i)(?:data source|ClassNotFound|loading storage).*?(delta|iceberg)")


def quoted_path(kind: str, uri: str) -> str:
    """Returns the name by which SQL reads a folder, as in delta.`/logs`."""
    return f"{kind}.{quoted(uri)}"


def details(spark: SparkSession, name: str) -> dict[str, str]:
    """Returns the details that DESCRIBE lists after the columns, such as Provider and Location."""
    rows = [(row[0], row[1]) for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()]
    heading = (at for at, (label, _) in enumerate(rows) if label.startswith("# Detailed Table"))
    return dict(rows[next(heading, len(rows)) :])


def lake_format(spark: SparkSession, name: str, needed_by: str) -> LakeFormat | None:
    """Returns "delta" or "iceberg", or None for a view, a missing table or any other format.

    It raises an error if Spark lacks the format's connector.
    """
    kind = _declared_format(spark, name)
    for each in LAKE_FORMATS:
        if kind == each:
            connectors.require(spark, each, needed_by)
            return each
    return None


def full_name(spark: SparkSession, name: str) -> str:
    """Returns a Delta table's canonical name, without the prefix of Spark's own catalog."""
    found = {} if _DELTA_PATH.match(name) else details(spark, name)
    parts = [found[label] for label in ("Catalog", "Database", "Table") if label in found]
    return (found.get("Name") or ".".join(parts) or name).removeprefix("spark_catalog.")


def _declared_format(spark: SparkSession, name: str) -> str:
    if _DELTA_PATH.match(name):
        return "delta"
    try:
        found = details(spark, name)
    except (PySparkException, Py4JJavaError) as error:
        if missing := _NO_CONNECTOR.search(str(error)):
            return missing[1].lower()
        if isinstance(error, AnalysisException):
            return ""
        raise
    if "table_type=iceberg" in found.get("Table Properties", "").lower():
        return "iceberg"  # Hive's metastore marks it this way, even if Spark lacks the connector
    return found.get("Provider", "").lower()
