"""The engine on a Spark session: partitions are RDDs, and shared values are broadcasts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyspark import RDD, AccumulatorParam, StorageLevel
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recsys_spark.engine import arrow
from recsys_spark.engine.base import (
    BatchFunction,
    Budget,
    Counts,
    Engine,
    Join,
    Partitions,
    Records,
    Schema,
    Shared,
    Table,
    by_class,
)
from recsys_spark.engine.in_process import InProcess, LocalTable
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark import frames, internals, resources, writing
from recsys_spark.engine.storage.location import Location

T = TypeVar("T")
U = TypeVar("U")

# Data is small enough for the in-process engine if it is within all of these.
MOST_EVENTS_IN_PROCESS = 1_000_000
MOST_ITEMS_IN_PROCESS = 100_000
MOST_ENTRIES_IN_PROCESS = 20_000_000  # of all users' lists

_SMALL_TABLE_BYTES = 2**25  # the driver may read or write so much in place of tasks
_MOST_ROWS_TO_SHARE = 50_000  # for a join, in which every batch hashes them again


class SparkEngine(Engine):
    """`budget` takes the place of the one that follows from the session's settings."""

    def __init__(self, spark: SparkSession, budget: Budget | None = None) -> None:
        self.spark, self._context, self._budget = spark, spark.sparkContext, budget

    @property
    def budget(self) -> Budget:
        self._budget = self._budget or resources.session_budget(self._context)
        return self._budget

    def for_size(self, events: int, items: int, entries: int = 0) -> Engine:
        """Returns the in-process engine if the data is small, and otherwise this one.

        Args:
            events: The number of events.
            items: The number of distinct items.
            entries: The total length of the lists that are to be made, if any are.
        """
        is_small = (
            events <= MOST_EVENTS_IN_PROCESS
            and items <= MOST_ITEMS_IN_PROCESS
            and entries <= MOST_ENTRIES_IN_PROCESS
        )
        if is_small and resources.is_on(self._context, "spark.recsys.inProcess"):
            return InProcess(replace(self.budget, parallel_tasks=1, most_tasks=0), remote=self)
        return self

    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        return SparkPartitions(self, self._context.parallelize(values, max(1, len(values))))

    def table(self, rows: Table | pa.Table | pa.RecordBatch | DataFrame) -> "SparkTable":
        """It also takes a DataFrame."""
        if isinstance(rows, SparkTable):
            return rows
        if isinstance(rows, DataFrame):
            return SparkTable(self, lambda: rows)
        local = rows if isinstance(rows, LocalTable) else InProcess().table(rows)

        def upload() -> RDD[pa.RecordBatch]:
            sent = self.share(local.partitions().collect())  # a task's own data must stay small
            return self._context.parallelize([0], 1).flatMap(lambda _: sent.value)

        return SparkTable(self, upload, schema=local.schema, local=local)

    def from_batches(self, batches: Partitions[pa.RecordBatch], schema: Schema) -> "SparkTable":
        assert isinstance(batches, SparkPartitions)
        return SparkTable(self, batches.values, schema=arrow.parse_schema(schema))

    def read(self, folder: Location, schema: Schema | None = None) -> "SparkTable":
        def open_files() -> DataFrame:
            reader = self.spark.read  # without a schema, it takes a job to infer one
            if schema is not None:
                reader = reader.schema(internals.spark_schema(arrow.parse_schema(schema)))
            return reader.parquet(str(folder))

        local = InProcess().read(folder) if folder.local_path and self._shared_folder else None
        return SparkTable(self, open_files, local=local)

    def share(self, value: T) -> Shared[T]:
        return self._context.broadcast(value)

    def counts(self) -> Counts:
        return self._context.accumulator(Counter(), _AddCounters())

    def arrays(self) -> ArrayFolder:
        return ArrayFolder(self._shared_folder).new_child()

    @cached_property
    def _shared_folder(self) -> Path | None:
        return resources.shared_folder(self._context)

    def checkpoint_into(self, folder: Location) -> None:
        self._context.setCheckpointDir(str(folder))


def from_frame(frame: DataFrame) -> "SparkTable":
    return SparkEngine(frame.sparkSession).table(frame)


def to_frame(table: Table) -> DataFrame:
    """Returns a table of either engine as a DataFrame, for SQL."""
    if isinstance(table, SparkTable):
        return table.frame()
    return SparkEngine(SparkSession.active()).table(table).frame()


class _AddCounters(AccumulatorParam[Counter[str]]):
    def zero(self, value: Counter[str]) -> Counter[str]:
        return Counter()

    def addInPlace(self, value1: Counter[str], value2: Counter[str]) -> Counter[str]:
        value1.update(value2)  # which keeps a count of 0
        return value1


class SparkPartitions(Partitions[T]):
    """With `has_blocks`, the RDD holds (block, value) pairs, and block b is in partition b.

    Spark unions such RDDs partition by partition, with no shuffle, provided that they have equal
    partitioners and serializers.
    """

    engine: SparkEngine

    def __init__(self, engine: SparkEngine, rdd: RDD[Any], has_blocks: bool = False) -> None:
        self.engine, self._rdd, self._has_blocks = engine, rdd, has_blocks

    def values(self) -> RDD[T]:
        return self._rdd.values() if self._has_blocks else self._rdd

    @property
    def size(self) -> int:
        return self._rdd.getNumPartitions()

    def map_partitions(self, work: Callable[[int, Iterable[T]], Iterable[U]]) -> Partitions[U]:
        return SparkPartitions(self.engine, self.values().mapPartitionsWithIndex(work))

    def shuffle(self, blocks: int) -> Partitions[Any]:
        pairs: RDD[Any] = self.values()
        return SparkPartitions(self.engine, pairs.partitionBy(blocks, _same_number), True)

    def map_blocks(
        self, work: Callable[[int, Records], Iterable[U]], *others: Partitions[Any]
    ) -> Partitions[U]:
        every: list[Any] = [self, *others]
        together = reduce(RDD.union, (each._rdd for each in every))
        is_aligned = all(each._has_blocks for each in every)
        assert is_aligned and together.getNumPartitions() == self.size, "blocks are not aligned"
        result = together.mapPartitionsWithIndex(partial(_on_block, work), True)
        return SparkPartitions(self.engine, internals.as_shuffle_output(result), True)

    def cross(self, other: Partitions[U]) -> Partitions[tuple[T, U]]:
        assert isinstance(other, SparkPartitions)
        return SparkPartitions(self.engine, self.values().cartesian(other.values().coalesce(1)))

    def collect(self) -> list[T]:
        return self.values().collect()

    def keep(self) -> Self:
        """They go to disk, where the system's page cache serves them.

        Spark would hold them in arrays of just over 1 MiB. In a heap of up to 4 GiB each of those
        takes twice its size, which Spark does not count, so the executor would run out of memory.
        """
        self._rdd.persist(StorageLevel.DISK_ONLY)
        return self

    def compute(self) -> Self:
        internals.fill_cache(self._rdd)
        return self

    def checkpoint(self) -> Self:
        self._rdd.checkpoint()
        return self

    def release(self) -> None:
        self._rdd.unpersist()

    def discard(self) -> None:
        if saved := self._rdd.getCheckpointFile():
            Location(self.engine.spark, unquote(saved)).delete()
        else:
            self._rdd.cleanShuffleDependencies()


def _same_number(block: int) -> int:
    return block


def _on_block(
    work: Callable[[int, Records], Iterable[U]], block: int, pairs: Iterable[tuple[int, Any]]
) -> Iterator[tuple[int, U]]:
    return ((block, value) for value in work(block, by_class(value for _, value in pairs)))


class SparkTable(Table):
    """A DataFrame or an RDD of record batches, followed by Python steps that all run in one task.

    Turning batches into rows is slow, so a table stays in Python for as long as it can. `local` is
    the same table where the driver can read it without a Spark job.
    """

    engine: SparkEngine

    def __init__(
        self,
        engine: SparkEngine,
        open_source: Callable[[], DataFrame | RDD[Any]],
        steps: tuple[BatchFunction, ...] = (),
        schema: pa.Schema | None = None,  # None for a DataFrame without steps
        local: LocalTable | None = None,
    ) -> None:
        self.engine, self._open_source, self._steps = engine, open_source, steps
        self._schema, self._local = schema, local

    @cached_property
    def _source(self) -> DataFrame | RDD[Any]:
        return self._open_source()

    @property
    def _is_in_python(self) -> bool:
        return self._schema is not None

    @cached_property
    def schema(self) -> pa.Schema:
        if self._is_in_python:
            return self._schema
        return self._local.schema if self._local else internals.arrow_schema(self.frame().schema)

    def frame(self, schema: StructType | None = None) -> DataFrame:
        """Returns the rows as a DataFrame. `schema` may say more exactly what can be null."""
        if not self._is_in_python:
            assert isinstance(self._source, DataFrame)
            return self._source
        schema = schema or internals.spark_schema(self.schema)
        if isinstance(self._source, RDD):
            return frames.from_batches(self._batches(), self.engine.spark, schema)
        return frames.map_batches(self._source, self._steps, schema)

    def select(self, *names: str, **renamed: str) -> Table:
        local = self._local.select(*names, **renamed) if self._local else None
        if self._is_in_python:
            schema = arrow.select(self.schema.empty_table(), names, renamed).schema
            return self._then(lambda rows: [arrow.select(rows, names, renamed)], schema, local)
        columns = [*map(F.col, names), *(F.col(old).alias(new) for new, old in renamed.items())]
        return SparkTable(self.engine, lambda: self.frame().select(columns), local=local)

    def where(self, column: str, low: Any = None, high: Any = None) -> Table:
        local = self._local.where(column, low, high) if self._local else None
        if self._is_in_python:
            return self._then(partial(frames.rows_within, column, low, high), self.schema, local)
        test = F.col(column).isNotNull()
        test = test if low is None else test & (F.col(column) >= low)
        test = test if high is None else test & (F.col(column) <= high)
        return SparkTable(self.engine, lambda: self.frame().where(test), local=local)

    def map(self, work: BatchFunction, schema: Schema) -> "SparkTable":
        return self._then(work, arrow.parse_schema(schema))

    def join(self, other: Table, on: str | Sequence[str], how: Join = "inner") -> Table:
        keys = [on] if isinstance(on, str) else list(on)
        if isinstance(other, LocalTable) and how != "full" and other.count() <= _MOST_ROWS_TO_SHARE:
            schema = arrow.join(self.schema.empty_table(), other.rows[:0], keys, how).schema
            shared = self.engine.share(other.rows)
            return self._then(partial(frames.joined_to, shared, keys, how), schema)
        joined = self.frame().join(self.engine.table(other).frame(), keys, how)
        added = [name for name in joined.columns if name not in self.columns]
        return self.engine.table(joined).select(*self.columns, *added)

    def union(self, other: Table) -> Table:
        return self.engine.table(self.frame().unionByName(self.engine.table(other).frame()))

    def distinct(self) -> Table:
        return self.engine.table(self.frame().distinct())

    def group_by(
        self, key: str, name: str, limit: int | None = None, descending: bool = False
    ) -> Table:
        rows, others = self.frame(), [each for each in self.columns if each != key]
        entry = F.struct(*others) if len(others) > 1 else F.col(others[0])
        if limit:  # before gathering, since one group may have millions of rows
            order = Window.partitionBy(key).orderBy(entry.desc() if descending else entry)
            rows = rows.withColumn(name, F.row_number().over(order)).where(F.col(name) <= limit)
        entries = F.sort_array(F.collect_list(entry), not descending)
        return self.engine.table(rows.groupBy(key).agg(entries.alias(name)))

    def partitions(self) -> Partitions[pa.RecordBatch]:
        return SparkPartitions(self.engine, self._batches())

    def collect(self, limit: int | None = None) -> pa.RecordBatch:
        if self._local and (limit is None or self.fits_the_driver()):
            return self._local.collect(limit)
        if self._is_in_python and limit is None:
            batches = self._batches().collect()
        else:
            rows = self.frame() if limit is None else self.frame().limit(limit)
            batches = internals.collect_batches(rows)
        plain = arrow.cast_all(batches, self.schema)
        return arrow.one_batch(pa.Table.from_batches(plain, self.schema))

    def count(self) -> int:
        if self._local:
            return self._local.count()
        return self._batches().map(len).sum() if self._is_in_python else self.frame().count()

    def fits_the_driver(self) -> bool:
        return bool(self._local and self._local.size_in_bytes() <= _SMALL_TABLE_BYTES)

    def save(self, folder: Location) -> None:
        if self._is_in_python and self._local and (folder.local_path or self.fits_the_driver()):
            self._local.save(folder)
        elif self._is_in_python and writing.can_store_files(folder):
            writing.save_batches(self._batches(), self.schema, folder)
        else:
            writing.save_frame(self.frame(), folder)

    def _then(
        self, step: BatchFunction, schema: pa.Schema, local: LocalTable | None = None
    ) -> "SparkTable":
        return SparkTable(self.engine, lambda: self._source, (*self._steps, step), schema, local)

    def _batches(self) -> RDD[pa.RecordBatch]:
        source = self._source
        batches = source if isinstance(source, RDD) else internals.batch_rdd(source)
        return batches.mapPartitions(partial(frames.through, self._steps))
