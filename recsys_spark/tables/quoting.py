"""Checks the quotes of delimited files for multi-line fields, and for rows swallowed by mistake."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.compression import is_compressed
from recsys_spark.tables.headers import MARK
from recsys_spark.tables.listing import shown

_SEARCHED_BYTES = 2**24


def reader_options(table: InputTable) -> dict[str, str]:
    """Returns Spark's quote options. Its default escape, a backslash, misreads doubled quotes."""
    if table.quotes == "none":
        return {"quote": "\0", "escape": "\0"}
    return {"escape": "\\" if table.quotes == "backslash" else '"'}


def plainly_unquoted(files: list[Location]) -> bool:
    """Whether the files are small, local and free of quotes.

    They are searched without Spark, which saves a small job a second or two.
    """
    if not all(file.local_path and not is_compressed(file) for file in files):
        return False
    paths = [file.local_path for file in files if file.local_path]
    small = sum(path.stat().st_size for path in paths) <= _SEARCHED_BYTES
    return small and not any(b'"' in path.read_bytes() for path in paths)


def has_quoted_line_breaks(lines: DataFrame, separator: str, table: InputTable, key: str) -> bool:
    """Whether a quoted field spans lines. Refuses unclosed quotes and unexpected escapes."""
    line = F.replace(F.col("value"), F.lit(separator), F.lit(MARK))
    if table.quotes == "backslash":
        line = F.regexp_replace(line, r"\\.", "")
    in_quotes = r' *+"(?:[^"]++|"")*+'
    fields = rf'^(?:(?:{in_quotes}"|(?! *"))[^{MARK}]*+{MARK})*'
    odd_quotes = (F.length(line) - F.length(F.replace(line, F.lit('"')))) % 2
    facts = (
        F.max(line.rlike(rf"{fields}+{in_quotes}$")).alias("open"),
        (F.sum(odd_quotes) % 2 == 1).alias("odd"),
        F.max(line.rlike(rf'{fields} *"[^"]*\\"[^"{MARK}]')).alias("escaped"),
    )
    files = lines.where(F.col("value").contains('"')).groupBy(F.input_file_name().alias("file"))
    faults = F.col("escaped") & F.lit(not table.quotes), F.col("open") & F.col("odd"), F.col("open")
    worst = files.agg(*facts).select("file", *faults).toDF("file", "escaped", "unclosed", "open")
    found = worst.orderBy(*map(F.desc, worst.columns[1:])).first()
    if found and found.escaped:
        raise InputError(f'{shown(found.file)} writes a quote as \\". Set {key}.quotes: backslash.')
    if found and found.unclosed:
        raise InputError(
            f"{shown(found.file)} opens a quote that it never closes, which would swallow the "
            f"rows after it. Close it, or if quotes are plain text there, set {key}.quotes: none."
        )
    return bool(found and found.open)


def check_nothing_swallowed(
    frame: DataFrame, cells: list[Column], separator: str, key: str
) -> None:
    """Refuses a field that seems to hold whole rows, enclosed by two stray quotes.

    Such a field has exactly one row's number of separators for each line break.
    """

    def count(cell: Column, text: str) -> Column:
        return (F.length(cell) - F.length(F.replace(cell, F.lit(text)))) / len(text)

    swallowing = (
        F.when(
            cell.contains("\n") & (count(cell, separator) == count(cell, "\n") * (len(cells) - 1)),
            number,
        )
        for number, cell in enumerate(cells, 1)
    )
    if (
        found := frame.select(
            F.input_file_name().alias("file"), F.coalesce(*swallowing).alias("at")
        )
        .dropna()
        .first()
    ):
        raise InputError(
            f"{shown(found[0])}: a quote in column {found[1]} seems to swallow whole rows. If "
            f"quotes are plain text there, set {key}.quotes: none; otherwise set it to doubled."
        )
