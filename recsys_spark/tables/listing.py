"""Lists the data files at a path, reads their first bytes, and tells which folders a path reads.

A path is listed once, so that all of a run's reads see the same files.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine.spark.frames import analysed
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import total_cores
from recsys_spark.engine.storage.location import GLOB, Location, as_pattern
from recsys_spark.errors import InputError

_THREADS = 16
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_COMPRESSED = (".gz", ".gzip", ".deflate", ".bz2", ".zst", ".zstd", ".lz4", ".snappy", ".lzo")

Item = TypeVar("Item")
Result = TypeVar("Result")


class DataFile(NamedTuple):
    uri: str  # as `Location` writes it, without percent-encoding
    size: int

    @property
    def folder(self) -> str:
        return self.uri.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def shown(self) -> str:
        return self.uri.removeprefix("file:")

    @property
    def compression(self) -> str:
        """The file's compression suffix, such as ".gz", or an empty string."""
        return next((suffix for suffix in _COMPRESSED if self.uri.endswith(suffix)), "")


def list_files(location: Location) -> list[DataFile]:
    """Returns the files that are not empty or hidden, sorted by path. None is opened."""
    if not GLOB.search(str(location)) and (size := location.file_size()):
        return [DataFile(str(location), size)]
    spark = location.spark
    reader = spark.read.options(recursiveFileLookup=True, ignoreMissingFiles=True)
    try:
        listing = reader.load(str(location), "binaryFile").select("path", "length")
        rows = listing.coalesce(total_cores(spark)).collect()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return []
        raise
    if rows and is_remote(spark) and not location.at(rows[0].path).exists():
        raise InputError(
            f"The Spark Connect server has {location.shown}, but this client does not reach it. "
            "Put it where both do, or read it with `table` or `sql`."
        )
    # A glob also matches folders such as _temporary, which Spark otherwise leaves out.
    base = base_folder(location)
    asked = any(map(is_hidden, str(location).removeprefix(base).split("/")))
    return sorted(
        DataFile(uri, size)
        for uri, size in set(rows)
        if size and (asked or not any(map(is_hidden, uri.removeprefix(base).split("/"))))
    )


def is_hidden(name: str) -> bool:
    """Whether Spark's readers skip a file or folder with this name."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def base_folder(location: Location) -> str:
    """Returns the folder above the path's first glob, or the whole path if it has none."""
    before, *globs = GLOB.split(str(location))
    return before.rpartition("/")[0] if globs else before


def spark_paths(files: Iterable[DataFile]) -> list[str]:
    """Returns the files' paths for Spark's readers, with glob characters escaped."""
    return [as_pattern(file.uri) for file in files]


def file_name(rows: DataFrame) -> Column:
    """Returns each row's file. Databricks' Unity Catalog refuses `input_file_name`."""
    if not is_remote(rows.sparkSession):
        return F.input_file_name()
    for make in (F.input_file_name, lambda: F.col("_metadata.file_path")):
        with suppress(AnalysisException):
            analysed(rows.select(make()))
            return make()
    return F.lit("")


def shown(input_file_name: str) -> str:
    """Turns a URI from Spark's `input_file_name` into a readable path for messages."""
    return unquote(input_file_name).removeprefix("file://").removeprefix("file:")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps `work` over `items` in threads, for small file system requests that mostly wait."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, items))


def is_compressed(file: Location) -> bool:
    return file.files.is_compressed(str(file))


def read_start(file: Location, size: int) -> bytes:
    """Returns the first `size` bytes of the file's content."""
    if is_compressed(file):
        return file.files.decompressed_head(str(file), size)
    return file.read_at(0, size)


def is_longer_than(file: Location, size: int) -> bool:
    """Whether the file's content has more than `size` bytes."""
    if is_compressed(file):
        return file.files.decompresses_to_more_than(str(file), size)
    return file.file_size() > size


def reads_from(source: Location, folder: Location, children: Sequence[str] = ()) -> bool:
    """Whether the path or glob `source` would read what is written to `folder`.

    `children` are the names written in the folder, if they are known.
    """
    base = base_folder(source)
    pattern = _resolved(source.at(base)) + str(source).removeprefix(base)
    written = [f"{_resolved(folder)}/{name}" for name in children] or [_resolved(folder)]
    return any(
        _reaches(each.split("/"), path.split("/"))
        for each in _without_braces(pattern)
        for path in written
    )


def _resolved(location: Location) -> str:
    path = location.local_path
    return (f"file:{path.resolve()}" if path else str(location)).rstrip("/")


def _without_braces(pattern: str) -> list[str]:
    """Returns a glob for each alternative of those in braces, as in {a,b}."""
    if not (inner := _BRACES.search(pattern)):
        return [pattern]
    start, end = pattern[: inner.start()], pattern[inner.end() :]
    return [each for one in inner[1].split(",") for each in _without_braces(start + one + end)]


def _matches(glob: str, name: str) -> bool:
    """Hadoop's globs escape with a backslash, and also negate with ^."""
    return fnmatchcase(name, re.sub(r"\\(.)", r"[\1]", glob.replace("[^", "[!")))


def _reaches(pattern: list[str], path: list[str]) -> bool:
    for part, name in zip(pattern, path, strict=False):
        matches = GLOB.search(part) and not is_hidden(name) and _matches(part, name)
        if not (part == name or matches):
            return False
    if len(pattern) <= len(path):
        return not any(map(is_hidden, path[len(pattern) :]))
    # The pattern is deeper than the path. It counts only if a glob matched the path, and it ends in
    # a glob rather than one file's name.
    return pattern[: len(path)] != path and bool(GLOB.search(pattern[-1]))
