"""The session settings that a run changes, and how a caller's session gets its own back."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.lazy import is_remote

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
_ALLOWED_ON_SERVERLESS = {  # by Databricks, which sets IS_SERVERLESS there
    "spark.databricks.execution.timeout",
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.shuffle.partitions",
    _TIME_ZONE,
}


def prepare_readers(spark: SparkSession) -> None:
    for setting, value in _READER_SETTINGS.items():
        _try_to_set(spark, setting, value)
    # Readers are given files by name, and Spark would start a task for each.
    cores = 0 if is_remote(spark) else spark.sparkContext.defaultParallelism
    _try_to_set(spark, _LISTING_TASKS, str(max(16, 4 * cores)))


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
    before = {key: setting_or_none(spark, key) for key in keys}
    checkpoints = None if is_remote(spark) else internals.checkpoint_folder(spark.sparkContext)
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
        if checkpoints is not None:
            internals.restore_checkpoint_folder(spark.sparkContext, checkpoints)
        for key, old in before.items():
            if setting_or_none(spark, key) != old:
                spark.conf.unset(key) if old is None else spark.conf.set(key, old)


def _try_to_set(spark: SparkSession, key: str, value: str) -> bool:
    """Returns whether that took effect. Spark also accepts keys that nothing will read again."""
    if not (key.startswith(_READ_BY_EACH_QUERY) and _may_use(spark, key)):
        return False
    try:
        spark.conf.set(key, value)
    except PySparkException:  # it is a static one, or the service refuses it
        return False
    return True


def setting_or_none(spark: SparkSession, key: str) -> str | None:
    """A managed service also refuses to tell most settings."""
    with suppress(PySparkException):
        return spark.conf.get(key, None) if _may_use(spark, key) else None
    return None


def _may_use(spark: SparkSession, key: str) -> bool:
    is_serverless = is_remote(spark) and os.environ.get("IS_SERVERLESS", "").lower() == "true"
    return key in _ALLOWED_ON_SERVERLESS or not is_serverless
