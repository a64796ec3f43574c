"""Reads JSON Lines, and files that are one JSON array of objects. All values are read as text."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F

from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import MALFORMED, quoted
from recsys_spark.tables.failures import explaining_read_failures, java_charset
from recsys_spark.tables.listing import (
    DataFile,
    file_name,
    in_threads,
    is_longer_than,
    read_start,
    shown,
    spark_paths,
)
from recsys_spark.tables.long_lines import check_line_lengths, may_exceed

MAX_ARRAY_BYTES = 2**26  # a task holds all of an array's rows

_HEAD_BYTES = 2**16
_FILES_OPENED = 100  # the largest files are checked for arrays; if one is an array, all are

JsonLayout = Literal["lines", "array on a line", "array on many lines"]


@dataclass(frozen=True)
class JsonReader:
    location: Location
    reader: Callable[[], DataFrameReader]
    table: InputTable
    key: str  # the config section, for messages

    def read(self, files: Sequence[DataFile]) -> list[DataFrame]:
        """Returns a frame for each `JsonLayout` that occurs among the files."""
        shapes = self._shapes(files)
        return [
            self._read_alike([file for file in files if shapes.get(file, "lines") == shape], shape)
            for shape in sorted(set(shapes.values()))
        ]

    def _shapes(self, files: Sequence[DataFile]) -> dict[DataFile, JsonLayout]:
        by_size = sorted(files, key=lambda file: -file.size)
        shapes = in_threads(self._shape, by_size[:_FILES_OPENED])
        if set(shapes) != {"lines"}:
            shapes += in_threads(self._shape, by_size[_FILES_OPENED:])
        return dict(zip(by_size, shapes, strict=False))

    def _shape(self, file: DataFile) -> JsonLayout:
        with explaining_read_failures(file.shown):
            head = read_start(self.location.at(file.uri), _HEAD_BYTES)
        text = head.decode(self.table.encoding, "replace").lstrip("\ufeff \t\r\n")
        first, _, rest = text.partition("\n")
        if not first.startswith("["):
            return "lines"
        if not rest.strip():
            return "array on a line"
        try:
            json.loads(first)
        except (ValueError, RecursionError):
            return "array on many lines"
        return "lines"  # JSON Lines with an array on each line

    def _read_alike(self, files: list[DataFile], shape: JsonLayout) -> DataFrame:
        if shape == "lines":
            check_line_lengths(self.location, files)
        else:
            in_threads(self._check_size, files)
        reader = self.reader().option("multiLine", shape == "array on many lines")
        # Spark reads UTF-8 by default, even with a byte-order mark.
        if self.table.encoding != "utf-8":
            charset = java_charset(self.location.spark, self.table, self.key)
            reader = reader.options(encoding=charset, lineSep="\n")
        frame = reader.json(
            spark_paths(files), primitivesAsString=True, columnNameOfCorruptRecord=MALFORMED
        )
        if shape != "lines" and MALFORMED in frame.columns:
            _check_arrays_whole(frame, files)
        if shape == "array on many lines":
            _check_one_array_each(self.reader().text(spark_paths(files)))
        return frame

    def _check_size(self, file: DataFile) -> None:
        opened = self.location.at(file.uri)
        with explaining_read_failures(file.shown):
            if may_exceed(file, MAX_ARRAY_BYTES) and is_longer_than(opened, MAX_ARRAY_BYTES):
                raise InputError(
                    f"{file.shown} is a JSON array of over {MAX_ARRAY_BYTES >> 20} MB, which is "
                    "the limit. Write one object on each line, as `jq -c '.[]'` does."
                )


def _check_arrays_whole(frame: DataFrame, files: list[DataFile]) -> None:
    """Refuses a broken array. Spark makes it one malformed row, which hides the loss of a file."""
    file = files[0].shown
    if others := [name for name in frame.columns if name != MALFORMED]:
        broken = F.min(F.col(MALFORMED).isNotNull()).alias("broken")
        other = F.count(quoted(others[0]))  # Spark refuses to read MALFORMED alone
        found = frame.groupBy(file_name(frame)).agg(broken, other).where("broken").first()
        if not found:
            return
        file = shown(found[0])
    raise InputError(f"{file} is cut short, or is not a JSON array of objects. Fetch it again.")


def _check_one_array_each(lines: DataFrame) -> None:
    """Refuses a file with several arrays, of which Spark would read only the first."""
    starts = lines.where(F.col("value").rlike("^[\\]\ufeff]?\\[")).groupBy(file_name(lines))
    if found := starts.count().where("count > 1").first():
        raise InputError(
            f"{shown(found[0])} holds {found[1]} JSON arrays. Give each a file of its own."
        )
