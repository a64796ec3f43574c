"""The one place where users' tables are opened: logs, block lists and catalogues alike."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import PurePosixPath

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.schema import FileFormat, Table
from recsys_spark.errors import InputError, first_line
from recsys_spark.ingest.columns import MALFORMED, find_columns
from recsys_spark.ingest.delimited import read_delimited
from recsys_spark.runs.storage import Location

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
    ".orc": "orc",
}
_NAMES_TRIED = 20

_READER_SETTINGS = {
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # user=007 stays 007
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's extra fields go unseen
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
}

# What Spark says when a file or a user's SQL is at fault, and what we tell the user.
_READ_FAILURES = {
    r"CSV header does not conform|Number of column in CSV header": (
        "its header differs from another file's. Give all files the same columns in one order"
    ),
    r"Unexpected end of input stream|ZipException|not a gzip|incorrect header check": (
        "it is cut short or damaged. Fetch it again"
    ),
    r"is not a Parquet file|CANNOT_READ_FILE_FOOTER|Malformed ORC|Could not read footer": (
        "it is damaged, or of another format. Fetch it again, or correct the path or format"
    ),
    r"PARQUET_COLUMN_DATA_TYPE_MISMATCH|SchemaColumnConvertNotSupported": (
        "a column's type differs between the files. Write them all with one schema"
    ),
    r"CAST_INVALID_INPUT": (
        "`where` or `sql` met a value that it cannot use. Columns of CSV and JSON files are text: "
        "compare decimals as `price > 3.0`, and doubtful values as `try_cast(price as double) > 3`"
    ),
}


def open_table(spark: SparkSession, table: Table, key: str, needed: Mapping[str, str]) -> DataFrame:
    """The table that the config section `key` names.

    `needed` maps config keys to the columns that they name, and each must be there. The result
    also has the column MALFORMED, which is null unless the row could not be parsed.
    """
    for setting, value in _READER_SETTINGS.items():
        spark.conf.set(setting, value)
    try:
        if table.path:
            frame = _read_files(Location(spark, table.path), table.format, key, needed)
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


def _read_files(
    location: Location, stated: FileFormat | None, key: str, needed: Mapping[str, str]
) -> DataFrame:
    files = list(islice(location.data_files(), _NAMES_TRIED))
    if not files:
        raise InputError(f"{key}.path: there is no data at {location.shown}. Check the path.")
    kind = stated or _format_of(files, key)
    if kind == "csv":
        with explaining_read_failures(files[0].shown):
            return read_delimited(location, files[0], needed)
    reader = location.spark.read
    if kind != "json":
        return reader.format(kind).load(str(location))
    reader = reader.options(primitivesAsString=True, columnNameOfCorruptRecord=MALFORMED)
    frame = reader.json(str(location))
    if frame.columns == [MALFORMED]:
        raise InputError(f"{location.shown} is not JSON Lines. Write one object on each line.")
    return frame


def _format_of(files: list[Location], key: str) -> FileFormat:
    suffixes = (PurePosixPath(file.name.lower()).suffixes for file in files)
    kinds = {
        next((_FORMATS[s] for s in reversed(some) if s in _FORMATS), None) for some in suffixes
    }
    kind = kinds.pop()
    if kinds or kind is None:
        names = ", ".join(file.name for file in files[:3])
        raise InputError(
            f"The file names ({names}) don't show one format. "
            f"Narrow {key}.path with a glob, or set {key}.format to csv, json, parquet or orc."
        )
    return kind


@contextmanager
def explaining_read_failures(suspect: str = "the input") -> Iterator[None]:
    """Spark reads lazily, so a bad file fails some later action. Turn that into a short error."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        text = _with_causes(error)
        for pattern, advice in _READ_FAILURES.items():
            if re.search(pattern, text):
                file = re.search(r"file:? (?:file:/*(?=/))?(\w*:?/\S+?)\.?\s", text)
                raise InputError(f"Cannot read {file[1] if file else suspect}: {advice}.") from None
        raise


def _with_causes(error: Exception) -> str:
    texts = [str(error)]
    cause = getattr(error, "_origin", None)  # pyspark 4 leaves the Java causes out of the text
    while cause is not None:
        texts.append(cause.toString())
        cause = cause.getCause()
    return "\n".join(texts)
