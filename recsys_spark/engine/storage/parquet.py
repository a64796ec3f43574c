"""Writes tables as Parquet.

Spark turns every value into a row and back, which for text and lists costs several times what
Arrow does. So tasks encode their Arrow batches as whole files, and Spark only stores the bytes.
Those files must then be renamed, so under an untested committer Spark's own writer is used.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import RDD
from pyspark.sql import DataFrame

from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark.lazy import LazySession
from recsys_spark.engine.spark.resources import shared_folder
from recsys_spark.engine.storage.committers import has_tested_committer
from recsys_spark.engine.storage.location import Location, move_all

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
_UNIQUE = ("index", "id", "time")
_GROUP_BYTES = 2**26
_FILE_BYTES = 2**26  # a file ends with the row group that takes it past this size
_SUFFIX = ".snappy.parquet"
_SUCCESS = "_SUCCESS"
_MAGIC = "PAR1"  # the last bytes of every Parquet file


def seen_by_tasks(folder: Location) -> Path | None:
    """The folder's path, if tasks can open it without Hadoop."""
    return folder.local_path if shared_folder(folder.spark.sparkContext) else None


def read_by_driver(folder: Location) -> Path | None:
    """The folder's path, if it is local and no other machine could share the reading."""
    return folder.local_path if isinstance(folder.session, LazySession) else seen_by_tasks(folder)


def replace(table: DataFrame | Batches | pa.Table, folder: Location) -> None:
    """Writes a table, which takes the place of whatever is in `folder` once it is whole."""
    if isinstance(table, Batches) and folder.is_on_object_store and has_tested_committer(folder):
        # Every move copies the bytes there, so the files get their names and place in one.
        with folder.draft() as draft:
            _store_by_spark(_files_of(table), draft)
            folder.delete()
            (folder / _SUCCESS).touch()  # older S3A clients move files only into a folder
            _rename_files(draft, folder)
        _ensure_a_file(table, folder)
    else:
        with folder.replacing() as draft:
            write(table, draft)


def write(table: DataFrame | Batches | pa.Table, folder: Location) -> None:
    """Writes a table into a folder that does not exist yet."""
    if isinstance(table, pa.Table):
        _write_from_driver(table, folder)
    elif isinstance(table, DataFrame):
        write_by_spark(table, str(folder))
    else:
        _write_batches(table, folder)


def write_by_spark(frame: DataFrame, uri: str) -> None:
    frame.write.mode("overwrite").options(**_OPTIONS).parquet(uri)


def _write_from_driver(table: pa.Table, folder: Location) -> None:
    content = pa.BufferOutputStream()
    with _writer(content, table.schema) as file:
        file.write_table(table)
    (folder / f"part-00000{_SUFFIX}").write_bytes(content.getvalue().to_pybytes())
    (folder / _SUCCESS).touch()


def _write_batches(table: Batches, folder: Location) -> None:
    if path := seen_by_tasks(folder):
        path.mkdir(parents=True)
        _files_of(table).mapPartitionsWithIndex(partial(_store_locally, path)).collect()
        (path / _SUCCESS).touch()
    elif has_tested_committer(folder):
        _store_by_spark(_files_of(table), folder)
        _rename_files(folder, folder)
    else:
        return write_by_spark(table.frame(folder.spark), str(folder))
    _ensure_a_file(table, folder)


def _ensure_a_file(table: Batches, folder: Location) -> None:
    """Readers need a file even if there are no rows."""
    if not any(entry.name.endswith(_SUFFIX) for entry in folder.entries()):
        write_by_spark(folder.spark.createDataFrame([], table.schema), str(folder))


def _files_of(table: Batches) -> RDD[pa.Buffer]:
    return table.rdd().mapPartitions(partial(_as_files, _FILE_BYTES))


def _as_files(size: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    """Encodes a task's batches as the contents of Parquet files of about `size` bytes."""
    rest = chain.from_iterable(map(_row_groups, batches))
    for first in rest:
        content = pa.BufferOutputStream()
        with _writer(content, first.schema) as file:
            for batch in chain([first], rest):
                file.write_batch(batch, len(batch))
                if content.tell() >= size:
                    break
        yield content.getvalue()


def _store_locally(folder: Path, partition: int, files: Iterable[pa.Buffer]) -> list[None]:
    for number, content in enumerate(files):
        (folder / f"part-{partition:05}-{number:03}{_SUFFIX}").write_bytes(content)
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
            moves.append((written / entry.name, folder / entry.name.replace(".txt", _SUFFIX)))
        elif entry.name.endswith(".txt"):  # a task's empty file
            (written / entry.name).delete()
    move_all(moves)
    for entry in written.entries():
        if entry.name.endswith(".txt.crc"):
            (written / entry.name).delete()


def _row_groups(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Readers hold a row group in memory, and Spark shares a file out by them."""
    rows = max(1, len(batch) * _GROUP_BYTES // max(1, batch.nbytes))
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    nested_or_packed = pa.types.is_list, pa.types.is_binary
    plain = [each.name for each in schema if not any(test(each.type) for test in nested_or_packed)]
    repeated = [name for name in plain if name not in _UNIQUE]
    return pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[*repeated, "items.list.element", "sources.list.element"],
        write_statistics=plain,
        use_deprecated_int96_timestamps=True,  # as Spark writes them
        write_page_checksum=True,
        store_schema=False,
    )
