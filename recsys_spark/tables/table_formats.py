"""Detects folders whose files are governed by a log: Delta, Hudi, Iceberg and streaming sinks."""

import re
from collections.abc import Iterator
from functools import partial

from recsys_spark.config.fields import LakeFormat
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.storage.location import GLOB, Location, as_pattern
from recsys_spark.errors import InputError
from recsys_spark.tables.listing import DataFile, in_threads, list_files

_SINK = "streaming sink"
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": _SINK}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")
# Folders above the data may be off limits.
_DENIED = re.compile(r"Access(Denied|Control)|Forbidden")
_MOST_FOLDERS = 200  # the shallowest, since a table's root lies above its many partitions


def lake_table_at(location: Location) -> LakeFormat | None:
    """Returns "delta" or "iceberg" if the location is the root of such a table, or else None."""
    if GLOB.search(str(location)) or not location.is_folder():
        return None
    if (location / "_delta_log").exists():
        return "delta"
    names = (entry.name for entry in (location / "metadata").entries())
    is_iceberg = any(_ICEBERG_METADATA.fullmatch(name) for name in names)
    return "iceberg" if is_iceberg else None


def committed(location: Location, files: list[DataFile], key: str) -> list[DataFile]:
    """Drops files that a streaming sink has not committed. Refuses Delta, Hudi and Iceberg."""
    folders = {above for folder in {file.folder for file in files} for above in _upwards(folder)}
    shallowest = sorted(folders, key=lambda folder: (folder.count("/"), folder))[:_MOST_FOLDERS]
    kinds = in_threads(partial(_log_kind, location, folders), shallowest)
    for folder, kind in zip(shallowest, kinds, strict=True):
        if kind == _SINK:
            files = _in_sink_log(location.at(folder), files, key)
        elif kind:
            ways = "`table` or `sql`" if kind == "Hudi" else "`table`, or that folder as `path`"
            raise InputError(
                f"{key}: {location.at(folder).shown} is a table of {kind}, whose files include "
                f"deleted and replaced rows. Read it through {kind}'s Spark connector with {ways}."
            )
    return files


def _upwards(folder: str) -> Iterator[str]:
    """Yields the folder and its ancestors, up to the root or the bucket."""
    while "/" in folder.replace("://", ":", 1):
        yield folder
        folder = folder.rpartition("/")[0]
    yield f"{folder}/"


def _log_kind(location: Location, folders: set[str], folder: str) -> str | None:
    root = location.at(folder)
    try:
        if {f"{folder.rstrip('/')}/{name}" for name in ("data", "metadata")} & folders:
            metadata = f"{as_pattern(folder.rstrip('/'))}/metadata/*.metadata.json*"
            if any(location.files.glob(metadata)):
                return "Iceberg"
        return next((kind for name, kind in _LOGS.items() if (root / name).exists()), None)
    except Py4JJavaError as error:
        if _DENIED.search(error.java_exception.toString()):
            return None
        raise


def _in_sink_log(sink: Location, files: list[DataFile], key: str) -> list[DataFile]:
    """Drops the sink's files that are not in its log.

    Spark lists a sink through its log, but only when it is given the sink's own folder.
    """
    inside = f"{str(sink).rstrip('/')}/"
    logged = {file.uri for file in list_files(sink)}
    if any(not uri.startswith(inside) for uri in logged):
        raise InputError(
            f"{key}: {sink.shown} is a streaming sink whose log names files in another place. "
            "Read it where it was written."
        )
    return [file for file in files if file.uri in logged or not file.uri.startswith(inside)]
