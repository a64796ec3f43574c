"""Refuses files with a line long enough to exhaust the JVM's memory, before Spark reads them."""

from collections.abc import Sequence
from functools import partial

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from recsys_spark.engine.spark.interruptions import with_causes
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.listing import DataFile, in_threads, spark_paths

MAX_LINE_BYTES = 2**24

_USUAL_LINE_BYTES = 2**20
_STEP_BYTES = 2**16
_GZIP_RATIO = 1032  # gzip's highest possible compression ratio


def check_line_lengths(location: Location, files: Sequence[DataFile]) -> None:
    plain = [file for file in files if not file.compression and file.size > MAX_LINE_BYTES]
    verdicts = in_threads(partial(_plain_has_long_line, location), plain)
    found = next((file for file, long in zip(plain, verdicts, strict=True) if long), None)
    compressed = [file for file in files if file.compression and may_exceed(file, MAX_LINE_BYTES)]
    if found := found or _compressed_with_long_line(location.spark, compressed):
        raise InputError(
            f"{found.shown} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the limit. "
            "Remove that line, or write one row on each line."
        )


def may_exceed(file: DataFile, size: int) -> bool:
    """Whether the file could be larger than `size` bytes once decompressed."""
    if file.compression == ".gz":
        return file.size * _GZIP_RATIO > size
    return bool(file.compression) or file.size > size


def _plain_has_long_line(location: Location, file: DataFile) -> bool:
    """Checks an uncompressed file for a long line, reading little of it.

    Each step jumps from a line's start to the last line break within the limit.
    """
    opened, start = location.at(file.uri), 0
    while file.size - start > MAX_LINE_BYTES:
        for end in range(start + MAX_LINE_BYTES + 1, start, -_STEP_BYTES):
            begin = max(start, end - _STEP_BYTES)
            piece = opened.read_at(begin, end - begin)
            if (at := max(piece.rfind(b"\n"), piece.rfind(b"\r"))) >= 0:
                start = begin + at + 1
                break
        else:
            return True
    return False


def _compressed_with_long_line(spark: SparkSession, files: list[DataFile]) -> DataFile | None:
    """Returns a compressed file that has a long line, if there is one.

    The parser allocates a buffer of the limit's size for each file, so a small limit is tried
    first.
    """
    limits = _USUAL_LINE_BYTES, MAX_LINE_BYTES
    if not (files and all(_overflows(spark, files, limit) for limit in limits)):
        return None
    while len(files) > 1:  # bisects, since not every Spark version names the file in its error
        first, second = files[: len(files) // 2], files[len(files) // 2 :]
        files = first if _overflows(spark, first, MAX_LINE_BYTES) else second
    return files[0]


def _overflows(spark: SparkSession, files: list[DataFile], limit: int) -> bool:
    """Whether any line of the files is longer than `limit` bytes.

    This uses Spark's multi-line CSV parser, its only reader that streams and stops at a limit.
    Latin-1 makes each byte one character and lacks the separator and quote set here, so each line
    is one field.
    """
    marks = {"sep": "\u2400", "quote": "\u2401", "escape": "\u2401", "encoding": "iso-8859-1"}
    reader = spark.read.options(**marks, recursiveFileLookup=True, mode="FAILFAST")
    lines = reader.csv(spark_paths(files), "line string", multiLine=True, maxCharsPerColumn=limit)
    with explaining_read_failures(files[0].shown if len(files) == 1 else "the input"):
        try:
            lines.where("line is null").count()
        except (Py4JJavaError, PySparkException) as error:
            causes = with_causes(error)
            # Spark Connect leaves out a cause that quotes so long a line.
            is_unexplained = is_remote(spark) and "NO_HINT" in causes and "Caused by" not in causes
            if "exceeds the maximum number of characters" in causes or is_unexplained:
                return True
            raise
    return False
