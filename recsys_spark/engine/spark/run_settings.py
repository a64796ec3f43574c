"""The session settings that a run changes, and how a caller's session gets its own back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals

log = logging.getLogger(__name__)

_READ_BY_EACH_QUERY = "spark.sql.", "spark.databricks."
_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise reads only a few encodings
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # as pandas writes times
    # Planning a join of parsed rows would take time that doubles with each counter column.
    "spark.sql.constraintPropagation.enabled": "false",
}
# Delta refuses a version that was committed over 7 days ago as soon as there is a newer one, lest
# VACUUM has removed its files. It keeps them for 7 days after that, and a lost one fails the read.
_TIME_TRAVEL_SETTINGS = {
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_TIME_ZONE = "spark.sql.session.timeZone"


def prepare_readers(spark: SparkSession) -> None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    # Readers are given files by name, and Spark would start a task for each.
    spark.conf.set(_LISTING_TASKS, max(16, 4 * spark.sparkContext.defaultParallelism))


def prepare_time_travel(spark: SparkSession) -> None:
    for setting, value in _TIME_TRAVEL_SETTINGS.items():
        _try_to_set(spark, setting, value)


def use_time_zone(spark: SparkSession, zone: str) -> None:
    spark.conf.set(_TIME_ZONE, zone)


@contextmanager
def borrowing(
    spark: SparkSession, defaults: dict[str, str], wanted: dict[str, str]
) -> Iterator[SparkSession]:
    """Applies our defaults where the session has no value, and then the config's settings.

    Afterwards it undoes those, the functions above and any change of the checkpoint folder.
    """
    keys = *_READER_SETTINGS, *_TIME_TRAVEL_SETTINGS, _LISTING_TASKS, _TIME_ZONE, *defaults, *wanted
    before = {key: spark.conf.get(key, None) for key in keys}
    checkpoints = internals.checkpoint_folder(spark.sparkContext)
    try:
        for key, value in defaults.items():
            if before[key] is None:
                _try_to_set(spark, key, value)
        changed = {key: value for key, value in wanted.items() if before[key] != value}
        if fixed := [key for key, value in changed.items() if not _try_to_set(spark, key, value)]:
            log.warning(
                "Spark is running already, so the config cannot set %s. Set that in the "
                "cluster's own Spark settings.",
                ", ".join(fixed),
            )
        yield spark
    finally:
        internals.restore_checkpoint_folder(spark.sparkContext, checkpoints)
        for key, old in before.items():
            if spark.conf.get(key, None) != old:
                spark.conf.unset(key) if old is None else spark.conf.set(key, old)


def _try_to_set(spark: SparkSession, key: str, value: str) -> bool:
    """Returns whether that took effect. Spark also accepts keys that nothing will read again."""
    if not key.startswith(_READ_BY_EACH_QUERY):
        return False
    try:
        spark.conf.set(key, value)
    except AnalysisException:  # it is a static one
        return False
    return True
