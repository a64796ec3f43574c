"""Which files a path stands for, and their rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F

from recsys_spark.config.fields import FileFormat
from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, quoted
from recsys_spark.ingest.delimited import read_delimited
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.runs.storage import Location

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
    ".orc": "orc",
}
_SAMPLES = 20
_GLOB = re.compile(r"[*?\[\]{}\\]")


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

    def read(self, stated: FileFormat | None, needed: Mapping[str, str]) -> DataFrame:
        kind = stated or self._format()
        if not self.folders:
            _ = self.partitions  # for its check
        if kind == "csv":
            with explaining_read_failures(self._samples[0].shown):
                return read_delimited(self._reader, self._paths, self._samples[0], needed)
        if kind != "json":
            return self._reader().load(self._paths, kind, mergeSchema=True)
        frame = self._reader().json(
            self._paths, primitivesAsString=True, columnNameOfCorruptRecord=MALFORMED
        )
        if frame.columns == [MALFORMED]:
            raise InputError(f"{self.location.shown} is not JSON Lines. Put one object on a line.")
        return frame

    @cached_property
    def _paths(self) -> list[str]:
        return [_GLOB.sub(r"\\\g<0>", folder) for folder in self.folders] or [str(self.location)]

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
        before, *globs = _GLOB.split(str(self.location))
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
        kinds = {_format_of(file.name) for file in self._samples}
        kind = kinds.pop()
        if kinds or kind is None:
            names = ", ".join(file.name for file in self._samples[:3])
            raise InputError(
                f"The file names ({names}) don't show one format. Narrow {self.key}.path with a "
                f"glob, or set {self.key}.format to csv, json, parquet or orc."
            )
        return kind


def _format_of(name: str) -> FileFormat | None:
    suffixes = reversed(PurePosixPath(name.lower()).suffixes)
    return next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), None)
