"""The session settings that a run changes, and how a caller's session gets its own back."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from recsys_spark.spark import internals

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise reads only a few encodings
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # as pandas writes times
    # Planning a join of parsed rows would take time that doubles with each counter column.
    "spark.sql.constraintPropagation.enabled": "false",
}
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_TIME_ZONE = "spark.sql.session.timeZone"


def prepare_readers(spark: SparkSession) -> None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    # Readers are given files by name, and Spark would start a task for each.
    spark.conf.set(_LISTING_TASKS, max(16, 4 * spark.sparkContext.defaultParallelism))


def use_time_zone(spark: SparkSession, zone: str) -> None:
    spark.conf.set(_TIME_ZONE, zone)


@contextmanager
def restoring_settings(spark: SparkSession) -> Iterator[SparkSession]:
    """Afterwards, undoes the two functions above and any change of the checkpoint folder."""
    keys = *_READER_SETTINGS, _LISTING_TASKS, _TIME_ZONE
    before = {key: spark.conf.get(key, None) for key in keys}
    checkpoints = internals.checkpoint_folder(spark.sparkContext)
    try:
        yield spark
    finally:
        internals.restore_checkpoint_folder(spark.sparkContext, checkpoints)
        for key, value in before.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)
