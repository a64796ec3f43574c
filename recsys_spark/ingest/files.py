"""Which files a path stands for, and their rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F

from recsys_spark.config.fields import FileFormat
from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, Wanted, folded, quoted
from recsys_spark.ingest.delimited import Delimited
from recsys_spark.ingest.encodings import charset_of
from recsys_spark.ingest.nesting import flattened
from recsys_spark.ingest.renames import check_none_renamed
from recsys_spark.runs.storage import GLOB, Location, as_pattern

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys([".csv", ".tsv", ".psv", ".txt", ".dat", ".data"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
    ".orc": "orc",
}
_SAMPLES = 20


@dataclass(frozen=True)
class Files:
    """Every file under a path, at any depth. Folders named column=value give a column."""

    location: Location
    key: str  # the config section, for messages
    folders: tuple[str, ...] = ()  # if any, only these partitions

    @cached_property
    def partitions(self) -> DataFrame | None:
        """A row for each file, with its partition columns. No file is opened for it."""
        if not self._partitioned:
            return None
        listing = self._reader().load(self._paths, "binaryFile")
        everything = self.location.spark.read.option("recursiveFileLookup", True)
        if listing.count() < everything.load(self._paths, "binaryFile").count():
            raise InputError(
                f"{self.key}.path: some files in {self.location.shown} are not directly in a "
                "column=value folder, and Spark would skip them. Move them, or use a glob."
            )
        folder = F.regexp_replace("path", "/[^/]*$", "").alias("_folder")
        return listing.select(folder, *map(quoted, listing.columns[4:]))

    def narrowed(self, choose: Callable[[DataFrame], DataFrame]) -> "Files":
        """Only the partitions chosen, so that no other is opened even for its schema."""
        assert self.partitions
        chosen = choose(self.partitions).select("_folder").distinct().collect()
        return Files(self.location, self.key, tuple(sorted(row[0] for row in chosen)))

    def read(self, table: Table, wanted: Wanted) -> DataFrame:
        kind = table.format or self._format()
        if not self.folders:
            _ = self.partitions  # for its check
        if kind == "csv":
            return self._read_delimited(table, wanted)
        if setting := (table.columns and "columns") or (table.delimiter and "delimiter"):
            raise InputError(
                f"{self.key}.{setting} is for CSV files, and these are {kind}. Remove it."
            )
        frame = flattened(self._read_typed(self._paths, kind, table), wanted)
        if frame.columns == [MALFORMED]:
            raise InputError(
                f"{self.location.shown} is not JSON Lines in {table.encoding.upper()}. "
                "Put one object on a line."
            )
        if len(self._samples) > 1 or len(self.folders) > 1:

            def columns_of(file: Location) -> list[str]:
                one = self._read_typed([as_pattern(str(file))], kind, table)
                return flattened(one, wanted).columns

            last = max(self._samples, key=str)  # by name, which is often the newest
            check_none_renamed(frame, wanted, last, columns_of, kind == "json")
        return frame

    def _read_typed(self, paths: list[str], kind: str, table: Table) -> DataFrame:
        reader = self._reader()
        if kind != "json":
            return reader.load(paths, kind, mergeSchema=True)
        if table.encoding != "utf-8":  # which Spark reads anyway, and then with a byte-order mark
            charset = charset_of(self.location.spark, table, self.key)
            reader = reader.options(encoding=charset, lineSep="\n")
        return reader.json(paths, primitivesAsString=True, columnNameOfCorruptRecord=MALFORMED)

    def _read_delimited(self, table: Table, wanted: Wanted) -> DataFrame:
        listing = self._reader().load(self._paths, "binaryFile")
        of_folders = set(map(folded, listing.columns[4:]))
        in_files = {
            key: name for key, name in wanted.columns.items() if folded(name) not in of_folders
        }
        files = self._samples
        if not wanted.only_names:
            files = [self.location.at_uri(uri) for uri in sorted(listing.inputFiles())]
        delimited = Delimited(self._reader, table, self.key, replace(wanted, columns=in_files))
        return delimited.read(files)

    @cached_property
    def _paths(self) -> list[str]:
        return [as_pattern(folder) for folder in self.folders] or [str(self.location)]

    @cached_property
    def _samples(self) -> list[Location]:
        files = list(islice(Location(self.location.spark, self._paths[-1]).data_files(), _SAMPLES))
        if not files:
            raise InputError(
                f"{self.key}.path: there is no data at {self.location.shown}. Check the path."
            )
        return files

    @cached_property
    def _base(self) -> str:
        """The path up to its first glob."""
        before, *globs = GLOB.split(str(self.location))
        return before.rpartition("/")[0] if globs else before

    @property
    def _partitioned(self) -> bool:
        below = (str(file).removeprefix(self._base).rpartition("/")[0] for file in self._samples)
        return any("=" in folders for folders in below)

    def _reader(self) -> DataFrameReader:
        reader = self.location.spark.read
        if self._partitioned:
            return reader.option("basePath", self._base)
        return reader.option("recursiveFileLookup", True)

    def _format(self) -> FileFormat:
        kinds = {format_of(file.name) for file in self._samples}
        kind = kinds.pop()
        if kinds or kind is None:
            names = ", ".join(file.name for file in self._samples[:3])
            raise InputError(
                f"The file names ({names}) don't show one format. Narrow {self.key}.path with a "
                f"glob, or set {self.key}.format to csv, json, parquet or orc. "
                "Save a workbook as CSV."
            )
        return kind


def format_of(name: str) -> FileFormat | None:
    suffixes = reversed(PurePosixPath(name.lower()).suffixes)
    return next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), None)
