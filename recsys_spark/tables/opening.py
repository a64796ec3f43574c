"""Opens every table that a user supplies: event logs, lists of ids and catalogues."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.fields import LAKE_FORMATS, LakeFormat
from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.spark.caching import cached
from recsys_spark.engine.spark.run_settings import prepare_readers
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError, first_line
from recsys_spark.tables import pinned_queries, snapshots
from recsys_spark.tables.columnar import has_nanoseconds_outside_utc
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, find_columns
from recsys_spark.tables.files import Files
from recsys_spark.tables.listing import list_files
from recsys_spark.tables.nesting import flattened, names_in, with_text_split
from recsys_spark.tables.notation import with_notation
from recsys_spark.tables.table_formats import committed, lake_table_at

_FILES_IN_SQL = re.compile(r"(?i)\b(parquet|orc|json|csv)\.`([^`]+)`")

GIVEN_TABLE = "(the caller's DataFrame)"  # the value of `table` that refers to it

_given: ContextVar[DataFrame | None] = ContextVar("given", default=None)


def table_files(spark: SparkSession, table: InputTable, key: str) -> Files | None:
    """Returns the files at the table's path, or None if a catalog or a table's log lists them."""
    prepare_readers(spark)
    if not table.path:
        return None
    location = Location(spark, table.path)
    return None if _lake_format(location, table, key) else Files(location, key)


def open_table(
    spark: SparkSession,
    table: InputTable,
    key: str,
    wanted: ColumnSpec,
    files: Files | None = None,
) -> DataFrame:
    """Opens the table of the config section `key`, or only the given `files` of it.

    Nested fields become flat columns with dotted names. The added column MALFORMED is null unless
    the row could not be parsed.
    """
    files = files or table_files(spark, table, key)
    try:
        if files:
            frame = files.read(table, wanted)
        else:
            frame = flattened(_query(spark, table, key, wanted), wanted)
        find_columns(names_in(frame.schema), wanted.columns)
    except AnalysisException as error:
        raise InputError(f"Cannot read {key}: {first_line(error)}") from None
    if MALFORMED not in frame.columns:
        frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
    frame = with_text_split(frame, wanted.separators)
    return frame if wanted.only_names else with_notation(frame, table, key, wanted)


def _query(spark: SparkSession, table: InputTable, key: str, wanted: ColumnSpec) -> DataFrame:
    if table.table == GIVEN_TABLE and (frame := _given.get()):
        return frame
    if table.path:
        location = Location(spark, table.path)
        lake = _lake_format(location, table, key)
        assert lake
        return snapshots.read_path(location, lake, key)
    if table.table:
        return pinned_queries.table(spark, table.table, key)
    for kind, path in _FILES_IN_SQL.findall(str(table.sql)):
        _check_files_in_sql(Location(spark, path), kind.lower(), key, wanted)
    sql = str(table.sql).rstrip().rstrip(";")
    return pinned_queries.query(spark, f"SELECT * FROM (\n{sql}\n)", key)


def _lake_format(location: Location, table: InputTable, key: str) -> LakeFormat | None:
    found = lake_table_at(location)
    if table.format and table.format != found and (found or table.format in LAKE_FORMATS):
        what = f"a table of {found.title()}" if found else "no such table's own folder"
        raise InputError(
            f"{key}.format is {table.format}, but {location.shown} is {what}. Correct "
            f"{key}.path, or remove {key}.format."
        )
    return found


def _check_files_in_sql(location: Location, kind: str, key: str, wanted: ColumnSpec) -> None:
    """Refuses files that a query would misread, because it bypasses the checks of `Files`."""
    files = list_files(location)
    if len(committed(location, files, key)) < len(files):
        raise InputError(
            f"{key}.sql would read files of {location.shown} that their streaming sink has not "
            f"committed. Name the sink's own folder, or use {key}.path."
        )
    may_have_nanoseconds = files and kind == "parquet" and wanted.timed
    if may_have_nanoseconds and has_nanoseconds_outside_utc(location, files):
        raise InputError(
            f"{key}.sql would take the nanosecond times in {location.shown} as UTC. "
            f"Use {key}.path, or write the times in microseconds."
        )


@contextmanager
def giving(frame: DataFrame | None) -> Iterator[None]:
    """Makes the caller's DataFrame readable as GIVEN_TABLE within the block.

    Its rows are cached first, because a run changes settings that they depend on, such as the time
    zone. A temporary view would not do, since dropping one also drops the caller's own cache.
    """
    with ExitStack() as cleanup:
        if frame is not None:
            frame = cleanup.enter_context(cached(frame))
        cleanup.callback(_given.reset, _given.set(frame))
        yield
