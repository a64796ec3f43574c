"""Writes tables as Parquet: through Spark, straight from the tasks, or from the driver.

Spark turns every value into a row and back, which for text and lists costs several times what
Arrow does. So where the tasks can see the folder, they write their batches to it directly.
"""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import DataFrame

from recsys_spark.spark.arrow import Batches
from recsys_spark.spark.lazy import LazySession
from recsys_spark.spark.resources import shared_folder
from recsys_spark.storage.location import Location

# Dictionaries cost more than they save on values that seldom repeat, and nobody searches lists or
# packed columns by their least and greatest values.
_PACKED = ("items", "ratings", "also_seen", "values", "times", "days", "kinds")
_FLOATS = ("scores.list.element", "features.list.element")
_OPTIONS = {
    **{f"parquet.enable.dictionary#{name}": "false" for name in (*_PACKED, *_FLOATS)},
    **{
        f"parquet.{kind}.enabled#{name}": "false"
        for kind in ("column.statistics", "size.statistics")
        for name in (*_PACKED, *_FLOATS, "items.list.element", "sources.list.element")
    },
}
_UNIQUE = ("index", "id", "time")
_GROUP_BYTES = 2**26


def seen_by_tasks(folder: Location) -> Path | None:
    """The folder's path, if tasks can open it without Hadoop."""
    return folder.local_path if shared_folder(folder.spark.sparkContext) else None


def read_by_driver(folder: Location) -> Path | None:
    """The folder's path, if it is local and no other machine could share the reading."""
    return folder.local_path if isinstance(folder.session, LazySession) else seen_by_tasks(folder)


def write(table: DataFrame | Batches | pa.Table, folder: Location) -> None:
    """Writes a table into a folder that does not exist yet."""
    if isinstance(table, pa.Table):
        _write_from_driver(table, folder)
    elif isinstance(table, DataFrame):
        write_by_spark(table, str(folder))
    elif not ((path := seen_by_tasks(folder)) and _write_by_tasks(table, path)):
        write_by_spark(table.frame(folder.spark), str(folder))


def write_by_spark(frame: DataFrame, uri: str) -> None:
    frame.write.mode("overwrite").options(**_OPTIONS).parquet(uri)


def _write_from_driver(table: pa.Table, folder: Location) -> None:
    content = pa.BufferOutputStream()
    with _writer(content, table.schema) as file:
        file.write_table(table)
    (folder / _file_name(0)).write_bytes(content.getvalue().to_pybytes())
    (folder / "_SUCCESS").touch()


def _write_by_tasks(table: Batches, folder: Path) -> bool:
    """Returns False if there were no batches, since only Spark then knows the file's schema."""
    folder.mkdir(parents=True)
    table.consume(partial(_write_part, folder))
    (folder / "_SUCCESS").touch()
    return any(folder.glob("*.parquet"))


def _write_part(folder: Path, batches: Iterable[pa.RecordBatch]) -> None:
    task, rest = TaskContext.get(), iter(batches)
    assert task
    if (first := next(rest, None)) is not None:
        with _writer(folder / _file_name(task.partitionId()), first.schema) as file:
            for batch in chain([first], rest):
                file.write_batch(batch, _rows_per_group(batch))


def _rows_per_group(batch: pa.RecordBatch) -> int:
    """Readers hold a row group in memory, and Spark shares a file out by them."""
    return max(1, len(batch) * _GROUP_BYTES // max(1, batch.nbytes))


def _file_name(number: int) -> str:
    return f"part-{number:05}.snappy.parquet"


def _writer(sink: Path | pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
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
