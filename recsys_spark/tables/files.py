"""Lists the files at a table's path, and reads them with the reader for their format."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import PurePosixPath

from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.config.fields import FileFormat
from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError, NoData
from recsys_spark.tables.columnar import Columnar
from recsys_spark.tables.columns import (
    INEXACT,
    MALFORMED,
    TIME_TYPES,
    ColumnSpec,
    Field,
    folded,
    quoted,
)
from recsys_spark.tables.copies import check_no_backups, check_no_copies
from recsys_spark.tables.delimited import Delimited
from recsys_spark.tables.json_files import JsonReader
from recsys_spark.tables.listing import DataFile, base_folder, list_files, spark_paths
from recsys_spark.tables.long_lines import check_line_lengths
from recsys_spark.tables.nesting import flattened
from recsys_spark.tables.renames import check_none_renamed
from recsys_spark.tables.table_formats import committed

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys([".csv", ".tsv", ".psv", ".txt", ".dat", ".data"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
    ".orc": "orc",
}
_SAMPLES = 20

_UNION_WIDENS = (T.NumericType, T.StructType, T.ArrayType, T.MapType)


@dataclass(frozen=True)
class Files:
    """Every file under a path, at any depth. Folders named column=value give a column.

    The path is listed on first use. A file that arrives later is not seen.
    """

    location: Location
    key: str  # the config section, for messages
    chosen: tuple[DataFile, ...] | None = None  # if set, only these of its files

    @cached_property
    def listed(self) -> Sequence[DataFile]:
        if self.chosen is not None:
            return self.chosen
        files = committed(self.location, list_files(self.location), self.key)
        if not files:
            raise NoData(
                f"{self.key}.path: there is no data at {self.location.shown}. Check the path."
            )
        return files

    @cached_property
    def partitions(self) -> DataFrame | None:
        """A row for each folder, or None if the path is not partitioned. No file is opened.

        Columns: _folder, then the partition columns.
        """
        if not self._partitioned:
            return None
        one_each = {file.folder: file for file in self.listed}
        listing = self._reader().load(spark_paths(one_each.values()), "binaryFile")
        if self.chosen is None and listing.count() < len(one_each):
            raise InputError(
                f"{self.key}.path: some files in {self.location.shown} are not directly in a "
                "column=value folder, and Spark would skip them. Move them, or use a glob."
            )
        folder = F.regexp_replace("path", "/[^/]*$", "").alias("_folder")
        return listing.select(folder, *map(quoted, listing.columns[4:]))

    @property
    def partition_columns(self) -> list[str]:
        return self.partitions.columns[1:] if self.partitions else []

    def narrowed(self, folders: Collection[str]) -> "Files":
        """Keeps only the files in `folders`, so that no other is opened even for its schema."""
        return replace(self, chosen=tuple(file for file in self.listed if file.folder in folders))

    def folder_sizes(self) -> Counter[str]:
        sizes = Counter[str]()
        for file in self.listed:
            sizes[file.folder] += file.size
        return sizes

    def read(self, table: InputTable, wanted: ColumnSpec) -> DataFrame:
        if wanted.is_log:
            check_no_backups(self.listed, self.key)
        kind = table.format or self._format()
        in_folders = set(map(folded, self.partition_columns))
        read: Callable[[Sequence[DataFile]], DataFrame]
        if kind == "csv":
            read = partial(self._read_delimited, table, wanted, in_folders)
            frame = read(self._samples if wanted.only_names else self.listed)
        else:
            read = partial(self._read_typed, kind, table, wanted)
            frame = read(self.listed)
            if len(self.listed) > 1:
                last = self.location.at(self.listed[-1].uri)  # the last by name is often the newest
                check_none_renamed(frame, wanted, last, partial(_columns, read), kind == "json")
        if wanted.is_log and not wanted.only_names:
            has_rows = partial(_has_rows, read)
            check_no_copies(self.location, self.listed, wanted, has_rows, self.key)
        return frame

    def _read_typed(
        self, kind: str, table: InputTable, wanted: ColumnSpec, files: Sequence[DataFile]
    ) -> DataFrame:
        if setting := (table.columns and "columns") or (table.delimiter and "delimiter"):
            raise InputError(
                f"{self.key}.{setting} is for CSV files, and these are {kind}. Remove it."
            )
        if kind != "json":
            return _union(Columnar(self.location, self._reader, kind, wanted).read(files), wanted)
        frames = JsonReader(self.location, self._reader, table, self.key).read(files)
        frame = _union([flattened(frame, wanted) for frame in frames], wanted)
        if frame.columns == [MALFORMED]:
            raise InputError(
                f"{files[0].shown} is not JSON Lines in {table.encoding.upper()}. "
                "Put one object on a line."
            )
        return frame

    def _read_delimited(
        self, table: InputTable, wanted: ColumnSpec, in_folders: set[str], files: Sequence[DataFile]
    ) -> DataFrame:
        # The lines of a compressed file can only be measured by reading all of it.
        measured = [file for file in files if not (wanted.only_names and file.compression)]
        check_line_lengths(self.location, measured)
        in_files = {
            key: name for key, name in wanted.columns.items() if folded(name) not in in_folders
        }
        delimited = Delimited(self._reader, table, self.key, replace(wanted, columns=in_files))
        return delimited.read([self.location.at(file.uri) for file in files])

    @property
    def _samples(self) -> Sequence[DataFile]:
        return self.listed[-_SAMPLES:]

    @cached_property
    def _base(self) -> str:
        return base_folder(self.location)

    @cached_property
    def _partitioned(self) -> bool:
        below = (file.uri.removeprefix(self._base).rpartition("/")[0] for file in self.listed)
        return any("=" in folders for folders in below)

    def _reader(self) -> DataFrameReader:
        reader = self.location.spark.read
        if self._partitioned:
            return reader.option("basePath", self._base)
        return reader.option("recursiveFileLookup", True)

    def _format(self) -> FileFormat:
        kinds = {detect_format(file.name) for file in self._samples}
        kind = kinds.pop()
        if kinds or kind is None:
            names = ", ".join(file.name for file in self._samples[:3])
            raise InputError(
                f"The file names ({names}) don't show one format. Narrow {self.key}.path with a "
                f"glob, or set {self.key}.format to csv, json, parquet or orc. "
                "Save a workbook as CSV."
            )
        return kind


def detect_format(name: str) -> FileFormat | None:
    suffixes = reversed(PurePosixPath(name.lower()).suffixes)
    return next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), None)


def _columns(read: Callable[[Sequence[DataFile]], DataFrame], file: Location) -> list[str]:
    return read([DataFile(str(file), file.file_size())]).columns


def _has_rows(read: Callable[[Sequence[DataFile]], DataFrame], file: DataFile) -> bool:
    try:
        return not read([file]).isEmpty()
    except InputError:  # it was readable with the others, so it can only be a file with no header
        return False


def _union(frames: list[DataFrame], wanted: ColumnSpec) -> DataFrame:
    """Unions groups of files whose columns may have different types."""
    if len(frames) == 1:
        return frames[0]
    types = defaultdict(set)
    for frame in frames:
        for field in frame.schema:
            types[folded(field.name)].add(field.dataType)
    differing = {name: kinds for name, kinds in types.items() if len(kinds) > 1}
    ids = set(map(folded, wanted.ids))

    def column(frame: DataFrame, name: str) -> Column:
        kinds, raw = differing.get(folded(name)), F.col(quoted(name))
        if kinds and folded(name) in ids:
            return _id_as_text(Field(frame, name)).alias(name, metadata={INEXACT: True})
        if not kinds or any(all(isinstance(k, base) for k in kinds) for base in _UNION_WIDENS):
            return raw
        are_times = all(isinstance(kind, TIME_TYPES) for kind in kinds)
        return raw.cast("timestamp" if are_times else "string").alias(name)

    alike = [frame.select(*(column(frame, name) for name in frame.columns)) for frame in frames]
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), alike)


def _id_as_text(field: Field) -> Column:
    """Casts ids to text, since a union would widen them to floats and merge long ones.

    A float that is not a valid id gets the prefix INEXACT.
    """
    marked = F.when(~field.is_empty(), F.concat(F.lit(INEXACT), field.text()))
    return F.coalesce(field.id(), marked)
