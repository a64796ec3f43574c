"""The one place where users' tables are opened: logs, block lists and catalogues alike."""

from collections.abc import Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError, first_line
from recsys_spark.ingest.columns import MALFORMED, find_columns
from recsys_spark.ingest.files import Files
from recsys_spark.runs.storage import Location

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
}


def files_of(spark: SparkSession, table: Table, key: str) -> Files | None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    return Files(Location(spark, table.path), key) if table.path else None


def open_table(
    spark: SparkSession,
    table: Table,
    key: str,
    needed: Mapping[str, str],
    files: Files | None = None,
) -> DataFrame:
    """The table that the config section `key` names, or some of its `files`.

    `needed` maps config keys to the columns that they name, and each must be there. The result
    also has the column MALFORMED, which is null unless the row could not be parsed.
    """
    files = files or files_of(spark, table, key)
    try:
        if files:
            frame = files.read(table.format, needed)
        elif table.table:
            frame = spark.table(table.table)
        else:
            frame = spark.sql(f"SELECT * FROM (\n{str(table.sql).rstrip().rstrip(';')}\n)")
        find_columns(frame.columns, needed)
    except AnalysisException as error:
        raise InputError(f"Cannot read {key}: {first_line(error)}") from None
    if MALFORMED in frame.columns:
        return frame
    return frame.withColumn(MALFORMED, F.lit(None).cast("string"))
