"""Caches RDDs of arrays between jobs, and reduces them without flooding the driver."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import islice
from typing import Any, TypeVar

from pyspark import RDD, Accumulator, AccumulatorParam, Broadcast, SparkContext, StorageLevel

from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark.partitions import send
from recsys_spark.engine.spark.resources import shared_folder

T = TypeVar("T")

_FAN_IN = 8


class Cache:
    """RDDs on the executors' disks, and the mapped arrays that they refer to, until `close`."""

    def __init__(self, context: SparkContext) -> None:
        self.arrays = ArrayFolder(shared_folder(context)).new_child()
        self._context = context
        self._kept: list[RDD[Any] | Broadcast[Any]] = []

    def keep(self, rdd: RDD[T]) -> RDD[T]:
        self._kept.append(rdd)
        return rdd.persist(StorageLevel.DISK_ONLY)

    def broadcast(self, value: T) -> Broadcast[T]:
        """No task may read it after `close`: a reused worker would look for its deleted file."""
        self._kept.append(sent := self._context.broadcast(value))
        return sent

    def close(self) -> None:
        while self._kept:
            with suppress(Exception):  # the JVM may have gone, and then the cache has too
                self._kept.pop().unpersist()
        self.arrays.remove()

    @contextmanager
    def closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


class _Counts(AccumulatorParam[Counter[str]]):
    def zero(self, value: Counter[str]) -> Counter[str]:
        return Counter()

    def addInPlace(self, value1: Counter[str], value2: Counter[str]) -> Counter[str]:
        value1.update(value2)  # which keeps a count of 0
        return value1


def counter_on(context: SparkContext) -> Accumulator[Counter[str]]:
    """Counts by name, to which tasks add."""
    return context.accumulator(Counter(), _Counts())


def tree_reduce(rdd: RDD[T], combine: Callable[[T, T], T], zero: T) -> T:
    """Combines values that may be large. Of many partitions, the driver receives only one value."""

    def combined(values: Iterable[T]) -> list[T]:
        rest = iter(values)
        return [reduce(combine, rest, first) for first in islice(rest, 1)]

    rdd, partitions = rdd.mapPartitions(combined), rdd.getNumPartitions()
    rounds = math.ceil(math.log(partitions, _FAN_IN)) if partitions > _FAN_IN else 0
    for left in reversed(range(rounds)):
        addressed = rdd.mapPartitionsWithIndex(_to_parent)
        rdd = send(addressed, min(_FAN_IN**left, partitions)).values().mapPartitions(combined)
    return reduce(combine, rdd.collect(), zero)


def _to_parent(partition: int, values: Iterable[T]) -> Iterator[tuple[int, T]]:
    return ((partition // _FAN_IN, value) for value in values)
