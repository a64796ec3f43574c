"""Explains why a user's table cannot be read: Spark's failures, and text in another encoding.

Text is UTF-8 unless `encoding` is set. The encoding is never guessed.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pyspark.errors import PySparkException
from pyspark.sql import Column, SparkSession

from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.interruptions import with_causes
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.errors import ConfigError, InputError

# Patterns in Spark's errors that show a file or a user's SQL is at fault, with our advice.
_READ_FAILURES = {
    r"Unexpected end of (ZLIB )?input stream|ZipException|not a gzip|incorrect header check": (
        "it is cut short or damaged. Fetch it again"
    ),
    r"is not a Parquet file|CANNOT_READ_FILE_FOOTER|Malformed ORC|Could not read footer": (
        "it is damaged, or of another format. Fetch it again, or correct the path or format"
    ),
    r"PARQUET_COLUMN_DATA_TYPE_MISMATCH|SchemaColumnConvertNotSupported|CANNOT_MERGE": (
        "a column's type differs between the files. Write them all with one schema"
    ),
    r"CAST_INVALID_INPUT": (
        "`where` or `sql` met a value that it cannot use. Columns of CSV and JSON files are text: "
        "compare decimals as `price > 3.0`, and doubtful values as `try_cast(price as double) > 3`"
    ),
    r"Conflicting (directory structures|partition column)": (
        "its column=value folders differ in depth or names. Point the path at one table"
    ),
    r"Spark(Arithmetic|DateTime|NumberFormat|ArrayIndexOutOfBounds)Exception": (
        "`where` or `sql` met a value that it cannot use, such as a zero divisor or a bad date. "
        "Guard it with try_divide, try_to_timestamp or the like"
    ),
    r"FAILED_READ_FILE.FILE_NOT_EXIST|SparkFileNotFoundException": (
        "it was removed or replaced while it was being read. Run again"
    ),
    # Spark's own messages for these would quote the row.
    r"MALFORMED_(CSV_)?RECORD|TextParsingException|JsonParseException": (
        "a row cannot be parsed. Check the file's format, quotes and separator"
    ),
    r"USER_RAISED|DUPLICATED_MAP_KEY|CANNOT_PARSE_|_INVALID_INPUT|MISMATCH_INPUT|INVALID_URL": (
        "`where` or `sql` met a value that it cannot use. Run the query by itself to see which"
    ),
}


@contextmanager
def explaining_read_failures(suspect: str = "the input") -> Iterator[None]:
    """Turns Spark's read failures in the block into short InputErrors.

    Spark reads lazily, so the block must include the actions that use the table.
    """
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        text = with_causes(error)
        for pattern, advice in _READ_FAILURES.items():
            if re.search(pattern, text):
                file = re.search(r"file:? (?:file:/*(?=/))?(\w*:?/\S+?)\.?\s", text)
                raise InputError(f"Cannot read {file[1] if file else suspect}: {advice}.") from None
        raise


def java_charset(spark: SparkSession, table: InputTable, key: str) -> str:
    """Translates the configured encoding from Python's name to Java's."""
    name = table.encoding.replace("_", "-").replace("-le", "le").replace("-be", "be")
    if not is_remote(spark) and not internals.jvm(spark).java.nio.charset.Charset.isSupported(name):
        raise ConfigError(f"{key}.encoding: Java cannot read {name}. Save the file as UTF-8.")
    return name


def is_undecodable(text: Column) -> Column:
    """Whether the text has U+FFFD, Spark's mark for invalid bytes, which would merge ids."""
    return text.contains("\ufffd")


def are_garbled(names: Iterable[str]) -> bool:
    """Whether a header's names show that it was decoded with the wrong encoding."""
    return any("\ufffd" in name or "\0" in name for name in names)


def not_decodable(what: str, table: InputTable, key: str) -> InputError:
    return InputError(
        f"{what} is not {table.encoding.upper()}. Save it as UTF-8, or set {key}.encoding to what "
        f"it is, such as gbk, windows-1252 or utf-16. For binary ids, use hex() in {key}.sql."
    )
