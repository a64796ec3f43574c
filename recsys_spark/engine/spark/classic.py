"""Tasks on a classic session: partitions are RDDs, and shared values are broadcasts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyspark import RDD, AccumulatorParam, StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from recsys_spark.engine.base import (
    BatchFunction,
    Budget,
    Counts,
    Engine,
    Partitions,
    Records,
    Shared,
    Table,
    by_class,
)
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark import frames, internals, resources, writing
from recsys_spark.engine.spark.backend import Backend
from recsys_spark.engine.storage.location import Location

T = TypeVar("T")
U = TypeVar("U")


class ClassicBackend(Backend):
    def __init__(self, engine: Engine, spark: SparkSession) -> None:
        self._engine, self._spark, self._context = engine, spark, spark.sparkContext

    def budget(self) -> Budget:
        return resources.session_budget(self._context)

    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        return RddPartitions(self._engine, self._context.parallelize(values, max(1, len(values))))

    def share(self, value: T) -> Shared[T]:
        return self._context.broadcast(value)

    def counts(self) -> Counts:
        return self._context.accumulator(Counter(), _AddCounters())

    def arrays(self) -> ArrayFolder:
        return ArrayFolder(self._shared_folder).new_child()

    def checkpoint_into(self, folder: Location) -> None:
        self._context.setCheckpointDir(str(folder))

    def driver_reads(self, folder: Location) -> bool:
        return bool(folder.local_path and self._shared_folder)

    def batches(self, frame: DataFrame) -> Partitions[pa.RecordBatch]:
        return RddPartitions(self._engine, internals.batch_rdd(frame))

    def collect(self, frame: DataFrame) -> list[pa.RecordBatch]:
        return internals.collect_batches(frame)

    def frame(
        self,
        table: Table,
        schema: StructType,
        source: DataFrame | None,
        steps: tuple[BatchFunction, ...],
    ) -> DataFrame:
        if source is None:
            return frames.from_batches(_rdd(table.partitions()), self._spark, schema)
        return frames.map_batches(source, steps, schema)

    def fixed(self, frame: DataFrame) -> DataFrame:
        return frame.checkpoint() if self._context.getCheckpointDir() else frame.localCheckpoint()

    def can_save_batches(self, folder: Location) -> bool:
        return writing.can_store_files(folder)

    def save_batches(
        self, batches: Partitions[pa.RecordBatch], schema: pa.Schema, folder: Location
    ) -> None:
        writing.save_batches(_rdd(batches), schema, folder)

    @cached_property
    def _shared_folder(self) -> Path | None:
        return resources.shared_folder(self._context)


def _rdd(partitions: Partitions[T]) -> RDD[T]:
    assert isinstance(partitions, RddPartitions)
    return partitions.values()


class _AddCounters(AccumulatorParam[Counter[str]]):
    def zero(self, value: Counter[str]) -> Counter[str]:
        return Counter()

    def addInPlace(self, value1: Counter[str], value2: Counter[str]) -> Counter[str]:
        value1.update(value2)  # which keeps a count of 0
        return value1


class RddPartitions(Partitions[T]):
    """With `has_blocks`, the RDD holds (block, value) pairs, and block b is in partition b.

    Spark unions such RDDs partition by partition, with no shuffle, provided that they have equal
    partitioners and serializers.
    """

    def __init__(self, engine: Engine, rdd: RDD[Any], has_blocks: bool = False) -> None:
        self.engine, self._rdd, self._has_blocks = engine, rdd, has_blocks

    def values(self) -> RDD[T]:
        return self._rdd.values() if self._has_blocks else self._rdd

    @property
    def size(self) -> int:
        return self._rdd.getNumPartitions()

    def map_partitions(self, work: Callable[[int, Iterable[T]], Iterable[U]]) -> Partitions[U]:
        return RddPartitions(self.engine, self.values().mapPartitionsWithIndex(work))

    def shuffle(self, blocks: int) -> Partitions[Any]:
        pairs: RDD[Any] = self.values()
        return RddPartitions(self.engine, pairs.partitionBy(blocks, _same_number), True)

    def map_blocks(
        self, work: Callable[[int, Records], Iterable[U]], *others: Partitions[Any]
    ) -> Partitions[U]:
        every: list[Any] = [self, *others]
        together = reduce(RDD.union, (each._rdd for each in every))
        is_aligned = all(each._has_blocks for each in every)
        assert is_aligned and together.getNumPartitions() == self.size, "blocks are not aligned"
        result = together.mapPartitionsWithIndex(partial(_on_block, work), True)
        return RddPartitions(self.engine, internals.as_shuffle_output(result), True)

    def cross(self, other: Partitions[U]) -> Partitions[tuple[T, U]]:
        assert isinstance(other, RddPartitions)
        return RddPartitions(self.engine, self.values().cartesian(other.values().coalesce(1)))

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
            Location(SparkSession.active(), unquote(saved)).delete()
        else:
            self._rdd.cleanShuffleDependencies()


def _same_number(block: int) -> int:
    return block


def _on_block(
    work: Callable[[int, Records], Iterable[U]], block: int, pairs: Iterable[tuple[int, Any]]
) -> Iterator[tuple[int, U]]:
    return ((block, value) for value in work(block, by_class(value for _, value in pairs)))
