"""CSV and its relatives. Every column is read as text, and found by its name in each file."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, Wanted, find_columns, folded, quoted
from recsys_spark.ingest.encodings import charset_of, not_decodable
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.headers import MARK, Head, Layout, Row, read_head
from recsys_spark.runs.storage import Location, as_pattern

_HEAD_BYTES = 2**16
_SEARCHED_BYTES = 2**24  # local files up to this size are searched for quotes without Spark
_THREADS = 16
_MOST_LAYOUTS = 50


@dataclass(frozen=True)
class Delimited:
    reader: Callable[[], DataFrameReader]
    table: Table
    key: str  # the config section, for messages
    wanted: Wanted  # without the columns that folders give

    def read(self, files: list[Location]) -> DataFrame:
        with ThreadPoolExecutor(_THREADS) as pool:
            heads = list(pool.map(self._head, files))
        groups: dict[tuple[Layout, bool], list[tuple[Location, Head]]] = defaultdict(list)
        for file, head in zip(files, heads, strict=True):
            if head.layout.names:
                groups[head.layout, bool(head.top)].append((file, head))
        if not 0 < len(groups) <= _MOST_LAYOUTS:
            raise InputError(
                f"{self.key}.path: the files have {len(groups)} different headers, and need from 1 "
                f"to {_MOST_LAYOUTS}. Check the path, or set {self.key}.columns if they have none."
            )
        frames = [self._read_alike(*layout, members) for layout, members in groups.items()]
        return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)

    def _head(self, file: Location) -> Head:
        with explaining_read_failures(file.shown):
            text = file.head(_HEAD_BYTES).decode(self.table.encoding, "replace").lstrip("\ufeff")
        names = {folded(name) for name in self.wanted.columns.values()}
        head = read_head(text, names, self.table.columns, file.shown)
        try:
            if head.layout.names:
                find_columns(head.layout.names, self.wanted.columns, f" in {file.shown}")
        except InputError as error:
            if {"\ufffd", "\0"} & set("".join(head.layout.names)):
                raise not_decodable(file.shown, self.table, self.key) from None
            if not (names & set(map(folded, head.layout.names)) or self.table.columns):
                hint = f" If the file has no header, name its columns in {self.key}.columns."
                raise InputError(f"{error}{hint}") from None
            raise
        return head

    def _read_alike(
        self, layout: Layout, has_header: bool, members: list[tuple[Location, Head]]
    ) -> DataFrame:
        files, names = [file for file, _ in members], _distinct(layout.names)
        marks = {"separator": layout.separator}
        fields = [StructField(name, StringType(), metadata=marks) for name in [*names, MALFORMED]]
        frame = self.reader().csv(
            [as_pattern(str(file)) for file in files],
            schema=StructType(fields),
            sep=layout.separator,
            encoding=charset_of(files[0].spark, self.table, self.key),
            header=has_header,  # which drops the first line, and with it a byte-order mark
            ignoreLeadingWhiteSpace=layout.spaced,
            escape='"',  # Spark's default is a backslash, which misreads doubled quotes
            multiLine=self._needs_whole_files(files, layout.separator),
            columnNameOfCorruptRecord=MALFORMED,
        )
        cells = [F.col(quoted(name)) for name in names]
        if not has_header:
            first = F.regexp_replace(cells[0], "^\ufeff", "").alias(names[0], metadata=marks)
            frame = frame.select(first, *map(quoted, frame.columns[1:]))
        return frame.where(~_is_among(cells, {row for _, head in members for row in head.top}))

    def _needs_whole_files(self, files: list[Location], separator: str) -> bool:
        """Otherwise tasks read pieces of a file, which they cut at any line break."""
        if "a\n".encode(self.table.encoding) != b"a\n":  # UTF-16 and its like
            return True
        if self.wanted.only_names or _plainly_unquoted(files):
            return False
        lines = self.reader().text([as_pattern(str(file)) for file in files])
        return _has_quoted_line_breaks(lines, separator)


def _distinct(names: Row) -> list[str]:
    """A column that nothing asks for may lack a name, or share one."""
    counts = Counter(map(folded, names))
    return [
        name if name and counts[folded(name)] == 1 else f"{name}_c{at}"
        for at, name in enumerate(names)
    ]


def _is_among(cells: list[Column], rows: set[Row]) -> Column:
    """Also true of an empty row. The first cell spares most rows the comparison."""
    texts = {MARK.join(filter(None, row[: len(cells)])) for row in rows}
    may_be = F.coalesce(cells[0].isin(["", *sorted({row[0] for row in rows})]), F.lit(True))
    return F.when(may_be, F.concat_ws(MARK, *cells).isin(["", *sorted(texts)])).otherwise(False)


def _plainly_unquoted(files: list[Location]) -> bool:
    if not all(file.is_plain_local() for file in files):
        return False
    paths = [file.local_path for file in files if file.local_path]
    small = sum(path.stat().st_size for path in paths) <= _SEARCHED_BYTES
    return small and not any(b'"' in path.read_bytes() for path in paths)


def _has_quoted_line_breaks(lines: DataFrame, separator: str) -> bool:
    in_quotes = r' *+"(?:[^"]++|"")*+'
    field = rf'(?:{in_quotes}"|(?! *"))[^{MARK}]*+'
    ends_inside_quotes = rf"^(?:{field}{MARK})*+{in_quotes}$"
    line = F.col("value")
    is_open = F.replace(line, F.lit(separator), F.lit(MARK)).rlike(ends_inside_quotes)
    odd_quotes = (F.length(line) - F.length(F.replace(line, F.lit('"')))) % 2
    by_file = (
        lines.where(line.contains('"'))
        .groupBy(F.input_file_name().alias("file"))
        .agg(F.max(is_open).alias("open"), F.sum(odd_quotes).alias("odd"))
    )
    unclosed = (F.col("odd") % 2 == 1).alias("unclosed")
    worst = by_file.where("open").select("file", unclosed).orderBy(F.desc("unclosed")).first()
    if worst and worst.unclosed:
        raise InputError(
            f"{worst.file} opens a quote that it never closes, which would swallow the rows "
            "after it. Close the quote, and double any quote inside a field."
        )
    return worst is not None
