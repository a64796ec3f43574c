"""The one place where users' tables are opened: logs, lists of ids and catalogues alike."""

import re

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError, first_line
from recsys_spark.ingest.columnar import has_nanoseconds_outside_utc
from recsys_spark.ingest.columns import MALFORMED, Wanted, find_columns
from recsys_spark.ingest.files import Files
from recsys_spark.ingest.listing import list_files
from recsys_spark.ingest.nesting import flattened, names_in
from recsys_spark.ingest.notation import with_notation
from recsys_spark.ingest.table_formats import committed
from recsys_spark.runs.storage import Location

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise reads only a few encodings
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # as pandas writes times; see `columnar`
}
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_FILES_IN_SQL = re.compile(r"(?i)\b(parquet|orc|json|csv)\.`([^`]+)`")


def _prepare_readers(spark: SparkSession) -> None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    # Readers are given files by name, and Spark would start a task for each.
    spark.conf.set(_LISTING_TASKS, max(16, 4 * spark.sparkContext.defaultParallelism))


def files_of(spark: SparkSession, table: Table, key: str) -> Files | None:
    _prepare_readers(spark)
    return Files(Location(spark, table.path), key) if table.path else None


def open_table(
    spark: SparkSession,
    table: Table,
    key: str,
    wanted: Wanted,
    files: Files | None = None,
) -> DataFrame:
    """The table that the config section `key` names, or some of its `files`.

    Nested fields are flat columns with dotted names. It also has the column MALFORMED, which is
    null unless the row could not be parsed.
    """
    files = files or files_of(spark, table, key)
    try:
        frame = (
            files.read(table, wanted)
            if files
            else flattened(_query(spark, table, key, wanted), wanted)
        )
        find_columns(names_in(frame.schema), wanted.columns)
    except AnalysisException as error:
        raise InputError(f"Cannot read {key}: {first_line(error)}") from None
    if MALFORMED not in frame.columns:
        frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
    return frame if wanted.only_names else with_notation(frame, table, key, wanted)


def _query(spark: SparkSession, table: Table, key: str, wanted: Wanted) -> DataFrame:
    if table.table:
        return spark.table(table.table)
    for kind, path in _FILES_IN_SQL.findall(str(table.sql)):
        _check_files_in_sql(Location(spark, path), kind.lower(), key, wanted)
    return spark.sql(f"SELECT * FROM (\n{str(table.sql).rstrip().rstrip(';')}\n)")


def _check_files_in_sql(location: Location, kind: str, key: str, wanted: Wanted) -> None:
    """A query that names files bypasses `Files`, so what only that reads correctly is refused."""
    files = list_files(location)
    if len(committed(location, files, key)) < len(files):
        raise InputError(
            f"{key}.sql would read files of {location.shown} that their streaming sink has not "
            f"committed. Name the sink's own folder, or use {key}.path."
        )
    if (
        files
        and kind == "parquet"
        and wanted.timed
        and has_nanoseconds_outside_utc(location, files)
    ):
        raise InputError(
            f"{key}.sql would take the nanosecond times in {location.shown} as UTC. "
            f"Use {key}.path, or write the times in microseconds."
        )
