"""The one place where users' tables are opened: logs, lists of ids and catalogues alike."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError, first_line
from recsys_spark.ingest.columns import MALFORMED, Wanted, find_columns
from recsys_spark.ingest.files import Files
from recsys_spark.ingest.nesting import flattened, names_in
from recsys_spark.ingest.notation import with_notation
from recsys_spark.runs.storage import Location

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise reads only a few encodings
}


def _prepare_readers(spark: SparkSession) -> None:
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    # pandas writes times in nanoseconds. As numbers they lose whether they had a zone.
    in_utc = spark.conf.get("spark.sql.session.timeZone") == "UTC"
    spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", in_utc)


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
        frame = files.read(table, wanted) if files else flattened(_query(spark, table), wanted)
        find_columns(names_in(frame.schema), wanted.columns)
    except AnalysisException as error:
        hint = " Write the times in microseconds." * ("NANOS" in str(error))
        raise InputError(f"Cannot read {key}: {first_line(error)}{hint}") from None
    if MALFORMED not in frame.columns:
        frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
    return frame if wanted.only_names else with_notation(frame, table, key, wanted)


def _query(spark: SparkSession, table: Table) -> DataFrame:
    if table.table:
        return spark.table(table.table)
    return spark.sql(f"SELECT * FROM (\n{str(table.sql).rstrip().rstrip(';')}\n)")
