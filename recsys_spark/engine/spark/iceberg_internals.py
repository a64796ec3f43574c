"""Reaches Iceberg's Java library, which takes the JVM's session, a private part of pyspark's."""

from pyspark.sql import SparkSession

from recsys_spark.engine.spark.internals import Java, jvm


def load_table(spark: SparkSession, name: str) -> Java:
    """Iceberg's `Table`, for a name as SQL has it."""
    return jvm(spark).org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
        spark._jsparkSession, name
    )
