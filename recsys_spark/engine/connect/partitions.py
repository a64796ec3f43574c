"""`FilePartitions`: steps that run in one task until their values have to be stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar
from weakref import finalize

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.base import Engine, Partitions, Records, by_class
from recsys_spark.engine.connect import jobs
from recsys_spark.engine.connect.files import Folder, ValuesFile

T = TypeVar("T")
U = TypeVar("U")

# In a task, it takes the partition's number and any batches of a frame, and gives the values.
Reader = Callable[[int, Iterable[pa.RecordBatch]], Iterable[Any]]


class Plan(NamedTuple):
    """How tasks get the values: from a frame's partitions, or else from `size` numbered ones."""

    read: Reader
    size: int = 0
    frame: DataFrame | None = None


class Cluster(NamedTuple):
    engine: Engine
    spark: SparkSession
    folder: Folder

    def run(self, plan: Plan, work: Callable[[int, Iterable[Any]], U]) -> dict[int, U]:
        """Returns the small result of `work(number, values)` for each partition."""
        frame = jobs.numbered(self.spark, plan.size) if plan.frame is None else plan.frame
        return jobs.run(frame, partial(_then, plan.read, work), self.folder)


class _Files:
    """A file for each partition that has run. They are deleted once nothing refers to them."""

    def __init__(self, files: dict[int, ValuesFile]) -> None:
        self.files = dict(sorted(files.items()))
        self.delete = finalize(self, _delete, [*files.values()])
        self.delete.atexit = False  # the whole folder is removed then


class FilePartitions(Partitions[T]):
    def __init__(self, cluster: Cluster, make_plan: Callable[[], Plan], size: int | None) -> None:
        """`make_plan` first stores what the plan reads. `size` is None for those of a frame."""
        self.engine, self._cluster = cluster.engine, cluster
        self._make_plan, self._size = make_plan, size
        self._is_kept = self._is_checkpoint = False
        self._stored: _Files | None = None

    @classmethod
    def from_values(cls, cluster: Cluster, values: Sequence[T]) -> "FilePartitions[T]":
        files = _Files({0: cluster.folder.new_file().write(enumerate(values))})
        size = max(1, len(values))
        return cls(cluster, lambda: _from_shuffle(files, size), size)

    @classmethod
    def from_frame(cls, cluster: Cluster, frame: DataFrame) -> "FilePartitions[pa.RecordBatch]":
        return FilePartitions(cluster, lambda: Plan(lambda _, batches: batches, frame=frame), None)

    @property
    def size(self) -> int:
        """Those of a frame are stored to count them."""
        return self._size or self._numbered_plan().size

    def plan(self) -> Plan:
        return self._from_files() if self._is_kept or self._stored else self._make_plan()

    def map_partitions(self, work: Callable[[int, Iterable[T]], Iterable[U]]) -> Partitions[U]:
        def make_plan() -> Plan:
            plan = self.plan()
            return plan._replace(read=partial(_then, plan.read, work))

        return FilePartitions(self._cluster, make_plan, self._size)

    def shuffle(self, blocks: int) -> Partitions[Any]:
        files: list[_Files] = []

        def make_plan() -> Plan:
            if not files:
                write = partial(_write_pairs, self._cluster.folder)
                files[:] = [_Files(self._cluster.run(self.plan(), write))]
            return _from_shuffle(files[0], blocks)

        return _Shuffled(self._cluster, make_plan, blocks, files)

    def map_blocks(
        self, work: Callable[[int, Records], Iterable[U]], *others: Partitions[Any]
    ) -> Partitions[U]:
        def make_plan() -> Plan:
            every: list[Any] = [self, *others]
            readers = [each._numbered_plan().read for each in every]
            return Plan(partial(_on_block, readers, work), self.size)

        return FilePartitions(self._cluster, make_plan, self._size)

    def cross(self, other: Partitions[U]) -> Partitions[tuple[T, U]]:
        def make_plan() -> Plan:
            assert isinstance(other, FilePartitions)
            own, theirs = self.plan(), other._from_files()
            return own._replace(read=partial(_then, own.read, partial(_crossed, theirs)))

        return FilePartitions(self._cluster, make_plan, self._size)

    def collect(self) -> list[T]:
        stored = self._store() if self._is_kept or self._stored else self._written()
        return [value for file in stored.files.values() for value in file.read()]

    def keep(self) -> Self:
        self._is_kept = True
        return self

    def compute(self) -> Self:
        self._store()
        return self

    def checkpoint(self) -> Self:
        self._is_kept = self._is_checkpoint = True
        return self

    def release(self) -> None:
        if not self._is_checkpoint:
            self._is_kept, self._stored = False, None

    def discard(self) -> None:
        if self._is_checkpoint and self._stored:
            self._stored.delete()

    def _numbered_plan(self) -> Plan:
        plan = self.plan()
        return plan if plan.frame is None else self._from_files()

    def _from_files(self) -> Plan:
        files = self._store().files
        self._size = self._size or max(files, default=0) + 1
        return Plan(partial(_read_own, files), self._size)

    def _store(self) -> _Files:
        if not self._stored:
            self._stored = self._written()
            if self._is_checkpoint:  # which frees the files of the earlier steps
                self._make_plan = _no_plan
        return self._stored

    def _written(self) -> _Files:
        write = partial(_write_values, self._cluster.folder)
        return _Files(self._cluster.run(self._make_plan(), write))


class _Shuffled(FilePartitions[T]):
    def __init__(
        self, cluster: Cluster, make_plan: Callable[[], Plan], size: int, files: list[_Files]
    ) -> None:
        super().__init__(cluster, make_plan, size)
        self._files = files

    def discard(self) -> None:
        self._files.clear()


def _no_plan() -> Plan:
    raise AssertionError("a checkpoint is not computed again")


def _from_shuffle(files: _Files, blocks: int) -> Plan:
    return Plan(partial(_read_block, [*files.files.values()]), blocks)


def _delete(files: list[ValuesFile]) -> None:
    for file in files:
        file.delete()


# The rest runs in tasks.


def _then(read: Reader, work: Callable[[int, Iterable[Any]], U], number: int, batches: Any) -> U:
    return work(number, read(number, batches))


def _write_pairs(folder: Folder, _: int, pairs: Iterable[tuple[int, Any]]) -> ValuesFile:
    return folder.new_file().write(pairs)


def _write_values(folder: Folder, _: int, values: Iterable[Any]) -> ValuesFile:
    return folder.new_file().write((0, value) for value in values)


def _read_own(files: dict[int, ValuesFile], number: int, _: object) -> Iterator[Any]:
    return files[number].read() if number in files else iter(())


def _read_block(files: list[ValuesFile], block: int, _: object) -> Iterator[Any]:
    return chain.from_iterable(file.read(block) for file in files)


def _on_block(
    readers: list[Reader], work: Callable[[int, Records], Iterable[U]], block: int, _: object
) -> Iterable[U]:
    return work(block, by_class(chain.from_iterable(read(block, ()) for read in readers)))


def _crossed(theirs: Plan, _: int, values: Iterable[T]) -> Iterator[tuple[T, Any]]:
    for value in values:
        for number in range(theirs.size):
            yield from ((value, other) for other in theirs.read(number, ()))
