"""A run's tables as Parquet, through Spark or straight from the tasks.

Spark turns every value into a row and back, which for text and lists costs several times what
Arrow does. So where the tasks can see the folder, batches go between them and the files directly.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import DataFrame

from recsys_spark.spark.arrow import Batches
from recsys_spark.spark.lazy import LazySession
from recsys_spark.spark.resources import shared_folder
from recsys_spark.storage.location import Location

# Dictionaries cost more than they save on values that seldom repeat, and nobody searches lists
# by their least and greatest entries.
_SELDOM_REPEATED = ("scores.list.element", "ratings")
_LISTS = ("items", "scores", "sources")
_OPTIONS = {
    **{f"parquet.enable.dictionary#{name}": "false" for name in _SELDOM_REPEATED},
    **{
        f"parquet.{kind}.enabled#{name}.list.element": "false"
        for kind in ("column.statistics", "size.statistics")
        for name in _LISTS
    },
}
_ROWS_PER_BATCH = 100_000


def seen_by_tasks(folder: Location) -> Path | None:
    """The folder's path, if tasks can open it without Hadoop."""
    return folder.local_path if shared_folder(folder.spark.sparkContext) else None


def read_by_driver(folder: Location) -> Path | None:
    """The folder's path, if it is local and no other machine could share the reading."""
    return folder.local_path if isinstance(folder.session, LazySession) else seen_by_tasks(folder)


def write_by_spark(frame: DataFrame, uri: str) -> None:
    frame.write.mode("overwrite").options(**_OPTIONS).parquet(uri)


def write_by_tasks(table: Batches, folder: Path) -> None:
    """`folder` must not exist."""
    folder.mkdir(parents=True)
    table.map_partitions(partial(_write_part, folder), "nothing int").frame().collect()
    (folder / "_SUCCESS").touch()


def _write_part(folder: Path, batches: Iterable[Any]) -> list[Any]:
    task, rest = TaskContext.get(), iter(batches)
    assert task
    if (first := next(rest, None)) is None:
        return []
    plain = [name for name in first.schema.names if name not in _LISTS]
    with pq.ParquetWriter(
        folder / f"part-{task.partitionId():05}.snappy.parquet",
        first.schema,
        use_dictionary=[*plain, "items.list.element", "sources.list.element"],
        write_statistics=plain,
        write_page_checksum=True,
        store_schema=False,
    ) as file:
        for batch in chain([first], rest):
            file.write_batch(batch)
    return []


def read_by_tasks(stored: DataFrame, folder: Path) -> Batches:
    """`stored` is Spark's own view of the folder."""
    spark, files = stored.sparkSession, sorted(folder.glob("*.parquet"))
    tasks = spark.sparkContext.defaultParallelism
    numbers = Batches.of(spark.range(len(files), numPartitions=tasks))
    return numbers.map(partial(_read_parts, files, stored.columns), stored.schema)


def _read_parts(files: list[Path], columns: list[str], numbers: Any) -> Iterator[Any]:
    for number in numbers["id"].to_pylist():
        with pq.ParquetFile(files[number]) as file:
            yield from file.iter_batches(_ROWS_PER_BATCH, columns=columns, use_threads=False)
