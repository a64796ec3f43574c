"""Writes Spark's tables as Parquet.

Spark turns every value into a row and back, which for text and lists costs several times what
Arrow does. So tasks encode their Arrow batches as whole files, and Spark only stores the bytes.
Those files must then be renamed, so under an untested committer Spark's own writer is used.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import DataFrame

from recsys_spark.engine.spark.lazy import LazySession, is_remote
from recsys_spark.engine.spark.resources import shared_folder
from recsys_spark.engine.storage import parquet
from recsys_spark.engine.storage.committers import has_tested_committer
from recsys_spark.engine.storage.location import Location, move_all
from recsys_spark.engine.storage.parquet import SUCCESS, SUFFIX

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import RDD

# Dictionaries cost more than they save on values that seldom repeat, and nobody searches lists by
# their least and greatest values.
_FLOATS = ("scores.list.element", "features.list.element")
_OPTIONS = {
    **{f"parquet.enable.dictionary#{name}": "false" for name in _FLOATS},
    **{
        f"parquet.{kind}.enabled#{name}": "false"
        for kind in ("column.statistics", "size.statistics")
        for name in (*_FLOATS, "items.list.element", "sources.list.element")
    },
}
_MAGIC = "PAR1"  # the last bytes of every Parquet file


def seen_by_tasks(folder: Location) -> Path | None:
    """The folder's path, if tasks can open it without Hadoop."""
    is_shared = not is_remote(folder.spark) and shared_folder(folder.spark.sparkContext)
    return folder.local_path if is_shared else None


def read_by_driver(folder: Location) -> Path | None:
    """The folder's path, if it is local and no other machine could share the reading."""
    return folder.local_path if isinstance(folder.session, LazySession) else seen_by_tasks(folder)


def can_store_files(folder: Location) -> bool:
    """Whether `save_batches` works there."""
    return bool(seen_by_tasks(folder)) or has_tested_committer(folder)


def save_frame(frame: DataFrame, folder: Location) -> None:
    with folder.replacing() as draft:
        write_by_spark(frame, str(draft))


def write_by_spark(frame: DataFrame, uri: str) -> None:
    frame.write.mode("overwrite").options(**_OPTIONS).parquet(uri)


def save_batches(batches: RDD[pa.RecordBatch], schema: pa.Schema, folder: Location) -> None:
    files = batches.mapPartitions(partial(parquet.encode_files, parquet.FILE_BYTES))
    if folder.is_on_object_store:
        # Every move copies the bytes there, so the files get their names and place in one.
        with folder.draft() as draft:
            _store_by_spark(files, draft)
            folder.delete()
            (folder / SUCCESS).touch()  # older S3A clients move files only into a folder
            _rename_files(draft, folder)
        return _ensure_a_file(schema, folder)
    with folder.replacing() as draft:
        if path := seen_by_tasks(draft):
            path.mkdir(parents=True)
            files.mapPartitionsWithIndex(partial(_store_locally, path)).collect()
            (path / SUCCESS).touch()
        else:
            _store_by_spark(files, draft)
            _rename_files(draft, draft)
        _ensure_a_file(schema, draft)


def _ensure_a_file(schema: pa.Schema, folder: Location) -> None:
    """Readers need a file even if there are no rows."""
    if not any(entry.name.endswith(SUFFIX) for entry in folder.entries()):
        parquet.write_from_driver(schema.empty_table(), folder)


def _store_locally(folder: Path, partition: int, files: Iterable[pa.Buffer]) -> list[None]:
    for number, content in enumerate(files):
        (folder / f"part-{partition:05}-{number:03}{SUFFIX}").write_bytes(content)
    return []


def _store_by_spark(files: RDD[pa.Buffer], folder: Location) -> None:
    """Stores the files with Spark's credentials and its commit protocol, on any file system.

    Spark has no writer for plain bytes. Its text writer comes closest: it is given one "line" for
    each file, and the file's last bytes as the line separator.
    """
    lines = files.map(lambda content: (content[: -len(_MAGIC)].to_pybytes(),))
    text = folder.spark.createDataFrame(lines, "line binary").selectExpr("string(line)")
    text.write.option("maxRecordsPerFile", 1).text(str(folder), "none", _MAGIC)


def _rename_files(written: Location, folder: Location) -> None:
    """Moves the text writer's files into `folder`, under the names of Parquet files."""
    moves = []
    for entry in written.entries():
        if entry.name.endswith(".txt") and entry.size:
            moves.append((written / entry.name, folder / entry.name.replace(".txt", SUFFIX)))
        elif entry.name.endswith(".txt"):  # a task's empty file
            (written / entry.name).delete()
    move_all(moves)
    for entry in written.entries():
        if entry.name.endswith(".txt.crc"):
            (written / entry.name).delete()
