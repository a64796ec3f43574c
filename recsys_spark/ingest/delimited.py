"""CSV and its relatives. Every column is read as text."""

import csv
from collections.abc import Callable, Mapping

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, folded
from recsys_spark.runs.storage import Location

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 2**18


def read_delimited(
    reader: Callable[[], DataFrameReader],
    paths: list[str],
    sample: Location,
    needed: Mapping[str, str],
) -> DataFrame:
    """All files at `paths`, which must have the header of `sample`."""
    head = sample.head(_HEAD_BYTES)
    separator, header = _read_header(sample, head, needed)
    plainly_unquoted = paths == [str(sample)] and len(head) < _HEAD_BYTES and b'"' not in head
    # A header written "user, item" shows that the spaces belong to the separator, not to the ids.
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    header = [name.lstrip() for name in header] if spaced else header
    schema = StructType([StructField(name, StringType()) for name in [*header, MALFORMED]])
    return reader().csv(
        paths,
        schema=schema,
        sep=separator,
        header=True,
        ignoreLeadingWhiteSpace=spaced,
        enforceSchema=False,  # check each file's header, rather than take columns by position
        escape='"',  # Spark's default is a backslash, which misreads doubled quotes
        multiLine=not plainly_unquoted and _has_quoted_line_breaks(reader().text(paths), separator),
        columnNameOfCorruptRecord=MALFORMED,
    )


def _read_header(file: Location, head: bytes, needed: Mapping[str, str]) -> tuple[str, list[str]]:
    """The separator that reveals most of the needed columns, and the names that it gives."""
    first_line = (head.lstrip(b"\r\n").splitlines() or [b""])[0]
    try:
        line = first_line.decode("utf-8-sig")
        readings = {mark: next(csv.reader([line], delimiter=mark), []) for mark in _SEPARATORS}
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{file.shown} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    wanted = {folded(name) for name in needed.values()}
    separator, header = max(
        readings.items(), key=lambda pair: (len(wanted & set(map(folded, pair[1]))), len(pair[1]))
    )
    if len({name.lower() for name in header}) < len(header):
        raise InputError(
            f"The first line of {file.shown} has repeated or empty column names. "
            "Remove any title above the header, and give each column its own name."
        )
    return separator, header


def _has_quoted_line_breaks(lines: DataFrame, separator: str) -> bool:
    """Only then must each file be read whole by one task."""
    quoted = r' *+"(?:[^"]++|"")*+'
    field = rf'(?:{quoted}"|(?! *"))[^{separator}]*+'
    ends_inside_quotes = rf"^(?:{field}[{separator}])*+{quoted}$"
    line = F.col("value")
    odd_quotes = (F.length(line) - F.length(F.replace(line, F.lit('"')))) % 2
    by_file = (
        lines.where(line.contains('"'))
        .groupBy(F.input_file_name().alias("file"))
        .agg(F.max(line.rlike(ends_inside_quotes)).alias("open"), F.sum(odd_quotes).alias("odd"))
    )
    unclosed = (F.col("odd") % 2 == 1).alias("unclosed")
    worst = by_file.where("open").select("file", unclosed).orderBy(F.desc("unclosed")).first()
    if worst and worst.unclosed:
        raise InputError(
            f"{worst.file} opens a quote that it never closes, which would swallow the rows "
            "after it. Close the quote, and double any quote inside a field."
        )
    return worst is not None
