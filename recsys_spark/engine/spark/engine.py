"""The engine on a Spark session. Its tasks run on a `Backend`: a classic one, or Connect's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import pyarrow as pa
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
    Schema,
    Shared,
    Table,
)
from recsys_spark.engine.in_process import InProcess, LocalTable
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark import frames, internals, writing
from recsys_spark.engine.spark.backend import Backend
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.own_settings import own_setting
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
        self.spark, self.backend, self._budget = spark, _backend(self, spark), budget

    @property
    def budget(self) -> Budget:
        self._budget = self._budget or self.backend.budget()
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
        if is_small and str(own_setting(self.spark, "spark.recsys.inProcess")).lower() != "false":
            return InProcess(replace(self.budget, parallel_tasks=1, most_tasks=0), remote=self)
        return self

    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        return self.backend.partitions(values)

    def table(self, rows: Table | pa.Table | pa.RecordBatch | DataFrame) -> "SparkTable":
        """It also takes a DataFrame."""
        if isinstance(rows, SparkTable):
            return rows
        if isinstance(rows, DataFrame):
            return SparkTable(self, lambda: rows)
        local = rows if isinstance(rows, LocalTable) else InProcess().table(rows)

        def upload() -> Partitions[pa.RecordBatch]:
            sent = self.share(local.partitions().collect())  # a task's own data must stay small
            return self.partitions([0]).flat_map(lambda _: sent.value)

        return SparkTable(self, upload, schema=local.schema, local=local)

    def from_batches(self, batches: Partitions[pa.RecordBatch], schema: Schema) -> "SparkTable":
        return SparkTable(self, lambda: batches, schema=arrow.parse_schema(schema))

    def read(self, folder: Location, schema: Schema | None = None) -> "SparkTable":
        def open_files() -> DataFrame:
            reader = self.spark.read  # without a schema, it takes a job to infer one
            if schema is not None:
                reader = reader.schema(internals.spark_schema(arrow.parse_schema(schema)))
            return reader.parquet(str(folder))

        local = InProcess().read(folder) if self.backend.driver_reads(folder) else None
        return SparkTable(self, open_files, local=local)

    def share(self, value: T) -> Shared[T]:
        return self.backend.share(value)

    def counts(self) -> Counts:
        return self.backend.counts()

    def arrays(self) -> ArrayFolder:
        return self.backend.arrays()

    def checkpoint_into(self, folder: Location) -> None:
        self.backend.checkpoint_into(folder)


def _backend(engine: Engine, spark: SparkSession) -> Backend:
    """Each is imported only here, since pyspark-client has no RDDs."""
    if is_remote(spark):
        from recsys_spark.engine.connect.backend import ConnectBackend

        return ConnectBackend(engine, spark)
    from recsys_spark.engine.spark.classic import ClassicBackend

    return ClassicBackend(engine, spark)


def from_frame(frame: DataFrame) -> "SparkTable":
    return SparkEngine(frame.sparkSession).table(frame)


def to_frame(table: Table) -> DataFrame:
    """Returns a table of either engine as a DataFrame, for SQL."""
    if isinstance(table, SparkTable):
        return table.frame()
    return SparkEngine(SparkSession.active()).table(table).frame()


class SparkTable(Table):
    """A DataFrame or partitions of record batches, followed by Python steps that run in one task.

    Turning batches into rows is slow, so a table stays in Python for as long as it can. `local` is
    the same table where the driver can read it without a Spark job.
    """

    engine: SparkEngine

    def __init__(
        self,
        engine: SparkEngine,
        open_source: Callable[[], DataFrame | Partitions[pa.RecordBatch]],
        steps: tuple[BatchFunction, ...] = (),
        schema: pa.Schema | None = None,  # None for a DataFrame without steps
        local: LocalTable | None = None,
    ) -> None:
        self.engine, self._open_source, self._steps = engine, open_source, steps
        self._schema, self._local = schema, local

    @cached_property
    def _source(self) -> DataFrame | Partitions[pa.RecordBatch]:
        return self._open_source()

    @property
    def _is_in_python(self) -> bool:
        return self._schema is not None

    @cached_property
    def schema(self) -> pa.Schema:
        if self._is_in_python:
            return self._schema
        if self._local:
            return self._local.schema
        schema = self.frame().schema  # on Connect, it must equal that of the same rows from a file
        return internals.arrow_schema(
            schema.toNullable() if is_remote(self.engine.spark) else schema
        )

    def frame(self, schema: StructType | None = None) -> DataFrame:
        """Returns the rows as a DataFrame. `schema` may say more exactly what can be null."""
        if not self._is_in_python:
            assert isinstance(self._source, DataFrame)
            return self._source
        return self._as_frame(schema) if schema else self._plain_frame

    @cached_property
    def _plain_frame(self) -> DataFrame:
        return self._as_frame(internals.spark_schema(self.schema))

    def _as_frame(self, schema: StructType) -> DataFrame:
        source = self._source if isinstance(self._source, DataFrame) else None
        return self.engine.backend.frame(self, schema, source, self._steps)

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
        source, steps = self._source, self._steps
        batches = self.engine.backend.batches(source) if isinstance(source, DataFrame) else source
        return batches.map_partitions(lambda _, own: frames.through(steps, own))

    def collect(self, limit: int | None = None) -> pa.RecordBatch:
        if self._local and (limit is None or self.fits_the_driver()):
            return self._local.collect(limit)
        if self._is_in_python and limit is None:
            batches = self.partitions().collect()
        else:
            rows = self.frame() if limit is None else self.frame().limit(limit)
            batches = self.engine.backend.collect(rows)
        plain = arrow.cast_all(batches, self.schema)
        return arrow.one_batch(pa.Table.from_batches(plain, self.schema))

    def count(self) -> int:
        if self._local:
            return self._local.count()
        if self._is_in_python:
            return sum(self.partitions().map(len).collect())
        return self.frame().count()

    def fits_the_driver(self) -> bool:
        return bool(self._local and self._local.size_in_bytes() <= _SMALL_TABLE_BYTES)

    def save(self, folder: Location) -> None:
        if self._is_in_python and self._local and (folder.local_path or self.fits_the_driver()):
            self._local.save(folder)
        elif self._is_in_python and self.engine.backend.can_save_batches(folder):
            self.engine.backend.save_batches(self.partitions(), self.schema, folder)
        else:
            writing.save_frame(self.frame(), folder)

    def _then(
        self, step: BatchFunction, schema: pa.Schema, local: LocalTable | None = None
    ) -> "SparkTable":
        return SparkTable(self.engine, lambda: self._source, (*self._steps, step), schema, local)
