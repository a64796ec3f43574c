"""The one place where users' tables are opened: logs, lists of ids and catalogues alike."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError, first_line
from recsys_spark.ingest.columns import MALFORMED, Wanted, find_columns
from recsys_spark.ingest.files import Files
from recsys_spark.ingest.notation import with_notation
from recsys_spark.runs.storage import Location

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise reads only a few encodings
}


def files_of(spark: SparkSession, table: Table, key: str) -> Files | None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    return Files(Location(spark, table.path), key) if table.path else None


def open_table(
    spark: SparkSession,
    table: Table,
    key: str,
    wanted: Wanted,
    files: Files | None = None,
) -> DataFrame:
    """The table that the config section `key` names, or some of its `files`.

    It also has the column MALFORMED, which is null unless the row could not be parsed.
    """
    files = files or files_of(spark, table, key)
    try:
        if files:
            frame = files.read(table, wanted)
        elif table.table:
            frame = spark.table(table.table)
        else:
            frame = spark.sql(f"SELECT * FROM (\n{str(table.sql).rstrip().rstrip(';')}\n)")
        find_columns(frame.columns, wanted.columns)
    except AnalysisException as error:
        raise InputError(f"Cannot read {key}: {first_line(error)}") from None
    if MALFORMED not in frame.columns:
        frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
    return frame if wanted.only_names else with_notation(frame, table, key, wanted)
