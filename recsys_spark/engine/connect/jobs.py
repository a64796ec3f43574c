"""Runs a function once for each partition, as a Spark job."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.connect.files import Folder, SharedFile, add_to_counts, counting

T = TypeVar("T")
Work = Callable[[int, Iterable[pa.RecordBatch]], T]

_LARGEST_FUNCTION = 2**20  # in bytes. A larger one reaches the tasks as a file.

_latest_work: list[Any] = []  # in a worker. It keeps the shared values that the next task may need.


def numbered(spark: SparkSession, partitions: int) -> DataFrame:
    """A frame whose only use is its number of partitions."""
    return spark.range(0, partitions, 1, partitions)


def run(frame: DataFrame, work: Work[T], folder: Folder | None = None) -> dict[int, T]:
    """Returns the small result of `work(number, batches)` for each of the frame's partitions."""
    pickled: bytes | SharedFile[bytes] = cloudpickle.dumps(work)
    if folder and isinstance(pickled, bytes) and len(pickled) > _LARGEST_FUNCTION:
        pickled = SharedFile.create(folder, pickled)
    results = {}
    for (cell,) in frame.mapInArrow(partial(_task, pickled), "result binary").collect():
        number, results[number], additions = pickle.loads(cell)
        add_to_counts(additions)
    if isinstance(pickled, SharedFile):
        pickled.destroy()
    return results


def _task(
    pickled: bytes | SharedFile[bytes], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context, batches = TaskContext.get(), iter(batches)
    assert context
    _latest_work[:] = [pickle.loads(pickled if isinstance(pickled, bytes) else pickled.value)]
    with counting() as additions:
        result = _latest_work[0](context.partitionId(), batches)
    for _ in batches:  # Spark reuses a worker only if it has read its whole input
        pass
    yield pa.record_batch({"result": [pickle.dumps((context.partitionId(), result, additions))]})
