"""Reads CSV and other delimited files. Columns are text, and are matched by name in each file."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.storage.location import Location, as_pattern
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import MALFORMED, MIXED, ColumnSpec, find_columns, folded, quoted
from recsys_spark.tables.failures import (
    are_garbled,
    explaining_read_failures,
    java_charset,
    not_decodable,
)
from recsys_spark.tables.headers import MARK, CsvLayout, Fields, Head, read_head
from recsys_spark.tables.listing import file_name, in_threads, is_compressed, read_start, shown

_HEAD_BYTES = 2**16
_CASES: tuple[Callable[[str], str], ...] = (str, str.lower, str.upper, str.title)
_MOST_LAYOUTS = 50

_SEARCHED_BYTES = 2**24


@dataclass(frozen=True)
class Delimited:
    reader: Callable[[], DataFrameReader]
    table: InputTable
    key: str  # the config section, for messages
    wanted: ColumnSpec  # without the partition columns, which come from folder names

    def read(self, files: list[Location]) -> DataFrame:
        heads = in_threads(self._head, files)
        groups: dict[tuple[CsvLayout, bool], list[tuple[Location, Head]]] = defaultdict(list)
        for file, head in zip(files, heads, strict=True):
            if head.layout.names:
                groups[head.layout, bool(head.top)].append((file, head))
        if not 0 < len(groups) <= _MOST_LAYOUTS:
            raise InputError(
                f"{self.key}.path: the files have {len(groups)} different headers, and need from 1 "
                f"to {_MOST_LAYOUTS}. Check the path, or set {self.key}.columns if they have none."
            )
        mixed = len({layout.separator for layout, _ in groups}) > 1
        frames = [self._read_alike(*layout, members, mixed) for layout, members in groups.items()]
        return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)

    def _head(self, file: Location) -> Head:
        with explaining_read_failures(file.shown):
            start = read_start(file, _HEAD_BYTES)
        text = start.decode(self.table.encoding, "replace").lstrip("\ufeff")
        names = {folded(name) for name in self.wanted.columns.values()}
        head = read_head(text, names, self.table, file.shown)
        try:
            if head.layout.names:
                find_columns(head.layout.names, self.wanted.columns, f" in {file.shown}")
        except InputError:
            if are_garbled(head.layout.names):
                raise not_decodable(file.shown, self.table, self.key) from None
            if self.table.columns or _is_surely_header(head.layout.names, names):
                raise
            raise self._no_header(file, head.layout.names) from None
        return head

    def _no_header(self, file: Location, row: Fields) -> InputError:
        """Builds the error for a missing column without quoting the row, which may be data."""
        cells = set(map(folded, row))
        lacking = (item for item in self.wanted.columns.items() if folded(item[1]) not in cells)
        key, name = next(lacking, next(iter(self.wanted.columns.items())))
        return InputError(
            f"{key}: there is no column '{name}' in {file.shown}, whose first row has {len(row)} "
            f"field(s). Correct the name, or set {self.key}.delimiter. "
            f"If the file has no header, name its columns in {self.key}.columns."
        )

    def _read_alike(
        self, layout: CsvLayout, has_header: bool, members: list[tuple[Location, Head]], mixed: bool
    ) -> DataFrame:
        files, names = [file for file, _ in members], _distinct(layout.names)
        marks = {"separator": MIXED if mixed else layout.separator}
        fields = [StructField(name, StringType(), metadata=marks) for name in [*names, MALFORMED]]
        whole_files = self._needs_whole_files(files, layout.separator)
        frame = (
            self.reader()
            .options(**_quote_options(self.table))
            .csv(
                [as_pattern(str(file)) for file in files],
                schema=StructType(fields),
                sep=layout.separator.replace("\\", "\\\\"),
                encoding=java_charset(files[0].spark, self.table, self.key),
                header=has_header,  # drops the first line, and with it a byte-order mark
                ignoreLeadingWhiteSpace=layout.spaced,
                nullValue="\\N",
                emptyValue="\\N",
                multiLine=whole_files,
                columnNameOfCorruptRecord=MALFORMED,
            )
        )
        cells = [F.col(quoted(name)) for name in names]
        if not has_header:
            first = F.regexp_replace(cells[0], "^\ufeff", "").alias(names[0], metadata=marks)
            frame = frame.select(first, *map(quoted, frame.columns[1:]))
        # The check skips commas and semicolons: prose has enough to look like rows by chance.
        if (
            whole_files
            and layout.separator not in ",;"
            and not (self.table.quotes or self.wanted.only_names)
        ):
            _check_nothing_swallowed(frame, cells, layout.separator, self.key)
        return frame.where(~_is_among(cells, {row for _, head in members for row in head.top}))

    def _needs_whole_files(self, files: list[Location], separator: str) -> bool:
        """Whether files can't be split between tasks, which would cut them at any line break."""
        if "a\n".encode(self.table.encoding) != b"a\n":  # UTF-16 and similar encodings
            return True
        if self.wanted.only_names or self.table.quotes == "none" or _plainly_unquoted(files):
            return False
        lines = self.reader().text([as_pattern(str(file)) for file in files])
        return _has_quoted_line_breaks(lines, separator, self.table, self.key)


def _is_surely_header(row: Fields, wanted: set[str]) -> bool:
    return bool(wanted & set(map(folded, row))) and not any(cell[:1].isdigit() for cell in row)


def _distinct(names: Fields) -> list[str]:
    """Makes the names unique. Columns that aren't configured may be unnamed or share a name."""
    counts = Counter(map(folded, names))
    return [
        name if name and counts[folded(name)] == 1 else f"{name}_c{at}"
        for at, name in enumerate(names)
    ]


def _is_among(cells: list[Column], rows: set[Fields]) -> Column:
    """Whether a row is empty or equals one of `rows`, which are titles and headers.

    Testing the first cell avoids the full comparison for most rows. In concatenated files a header
    recurs, in any letter case and possibly with a byte-order mark.
    """
    texts = {MARK.join(filter(None, row[: len(cells)])).lower() for row in rows}
    firsts = {mark + case(row[0]) for row in rows for mark in ("", "\ufeff") for case in _CASES}
    may_be = F.coalesce(cells[0].isin(["", *sorted(firsts)]), F.lit(True))
    whole = F.lower(F.replace(F.concat_ws(MARK, *cells), F.lit("\ufeff")))
    return F.when(may_be, whole.isin(["", *sorted(texts)])).otherwise(False)


def _quote_options(table: InputTable) -> dict[str, str]:
    """Returns Spark's quote options. Its default escape, a backslash, misreads doubled quotes."""
    if table.quotes == "none":
        return {"quote": "\0", "escape": "\0"}
    return {"escape": "\\" if table.quotes == "backslash" else '"'}


def _plainly_unquoted(files: list[Location]) -> bool:
    """Whether the files are small, local and free of quotes.

    They are searched without Spark, which saves a small job a second or two.
    """
    if not all(file.local_path and not is_compressed(file) for file in files):
        return False
    paths = [file.local_path for file in files if file.local_path]
    small = sum(path.stat().st_size for path in paths) <= _SEARCHED_BYTES
    return small and not any(b'"' in path.read_bytes() for path in paths)


def _has_quoted_line_breaks(lines: DataFrame, separator: str, table: InputTable, key: str) -> bool:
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
    files = lines.where(F.col("value").contains('"')).groupBy(file_name(lines).alias("file"))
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


def _check_nothing_swallowed(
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
    values = frame.select(file_name(frame), F.coalesce(*swallowing)).toDF("file", "value")
    if found := values.dropna().first():
        raise InputError(
            f"{shown(found[0])}: a quote in column {found[1]} seems to swallow whole rows. If "
            f"quotes are plain text there, set {key}.quotes: none; otherwise set it to doubled."
        )
