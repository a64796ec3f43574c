"""Moves whole columns between Spark and NumPy, as Arrow batches rather than rows."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD, SparkContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from recsys_spark.engine.spark import internals
from recsys_spark.errors import InputError
from recsys_spark.kernels.arrays import Floats, Ints, Longs

Work = Callable[[Any], Iterable[Any]]

_ROWS_FOR_THE_JVM = 100_000  # in one batch, once its dictionaries have been expanded
_BYTES_PER_TABLE = 2**28  # for rows with long ids


@dataclass(frozen=True)
class Batches:
    """A table as Arrow batches, with Python steps over them that all run in one task.

    Text columns may be dictionary arrays.
    """

    source: DataFrame | RDD[Any]  # an RDD holds record batches
    steps: tuple[Work, ...]  # each from a partition's record batches to others
    schema: StructType | str

    @classmethod
    def of(cls, frame: DataFrame) -> "Batches":
        return cls(frame, (), frame.schema)

    @property
    def context(self) -> SparkContext:
        source = self.source
        return source.context if isinstance(source, RDD) else source.sparkSession.sparkContext

    def map_partitions(self, work: Work, schema: StructType | str) -> "Batches":
        return Batches(self.source, (*self.steps, work), schema)

    def map(self, work: Work, schema: StructType | str) -> "Batches":
        """Each record batch gives any number of batches of the result."""
        return self.map_partitions(lambda batches: chain.from_iterable(map(work, batches)), schema)

    def rdd(self) -> RDD[pa.RecordBatch]:
        source = self.source if isinstance(self.source, RDD) else batches_of(self.source)
        return source.mapPartitions(partial(_through, self.steps))

    def frame(self, spark: SparkSession | None = None) -> DataFrame:
        """`spark` is the session for batches that come from an RDD. By default, the active one."""
        if isinstance(self.source, RDD):
            return frame_of(self.rdd(), spark or SparkSession.active(), self.schema)
        if not self.steps:
            return self.source
        steps = (*self.steps, _without_dictionaries)
        return self.source.mapInArrow(partial(_through, steps), self.schema)


# Saves a named table, and returns the saved one. A pa.Table is one that the driver holds.
Store = Callable[[str, DataFrame | Batches | pa.Table], DataFrame]


def _through(steps: tuple[Work, ...], batches: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        batches = step(batches)
    yield from batches


def _without_dictionaries(batches: Iterable[Any]) -> Iterator[Any]:
    """Spark takes only plain arrays."""
    for batch in batches:
        plain = pa.schema([field.with_type(_plain(field.type)) for field in batch.schema])
        for start in range(0, len(batch), _ROWS_FOR_THE_JVM):
            part = batch.slice(start, _ROWS_FOR_THE_JVM)
            yield part if plain == batch.schema else part.cast(plain)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) and pa.types.is_dictionary(kind.value_type):
        return pa.list_(kind.value_type.value_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def map_batches(frame: DataFrame, work: Work, schema: StructType | str) -> DataFrame:
    return Batches(frame, (), schema).map(work, schema).frame()


def pickled(value: Any, column: str) -> Any:
    """Pickles any value into a batch of one binary cell, so that Spark can move it."""
    return pa.record_batch({column: pa.array([pickle.dumps(value, 5)], pa.binary())})


def unpickled(batch: Any) -> Iterator[Any]:
    """The reverse of `pickled`, for each cell of the batch."""
    return (pickle.loads(cell.as_buffer()) for cell in batch.column(0))


def batches_of(frame: DataFrame) -> RDD[pa.RecordBatch]:
    """The frame as an RDD of record batches."""
    return internals.batch_rdd(frame)


def in_tables(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.Table]:
    """Gathers batches into tables of about so many rows."""
    waiting, rows, size = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= most_rows or size >= _BYTES_PER_TABLE:
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(waiting)


def frame_of(batches: RDD[Any], spark: SparkSession, schema: StructType | str) -> DataFrame:
    """The reverse of `batches_of`."""
    wrapped = batches.map(lambda batch: (pickle.dumps(batch, 5),))
    return map_batches(spark.createDataFrame(wrapped, "batch binary"), unpickled, schema)


def collect(frame: DataFrame) -> Any:
    """One record batch on the driver, or None for no rows. The caller bounds its size."""
    batches = [batch for batch in internals.collect_batches(frame) if batch.num_rows]
    if not batches:
        return None
    table = pa.Table.from_batches(batches)
    try:  # Table.combine_chunks would quietly leave a long column in several pieces
        columns = [pa.concat_arrays(column.chunks) for column in table.columns]
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        raise InputError(
            f"{table.num_rows:,} rows of {', '.join(table.column_names)} are needed on the driver, "
            "and a column of them is over Arrow's limit of 2 GiB. "
            "Keep fewer items with filters.min_users_per_item, or use shorter ids."
        ) from None
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def text_at(ids: pa.Array, positions: Ints) -> pa.DictionaryArray:
    """Returns `ids.take(positions)` as a dictionary array, which Parquet stores as it is.

    Of many ids, the dictionary keeps only those that are used.
    """
    if len(ids) > len(positions) // 8:
        is_used = np.bincount(positions, minlength=len(ids)) > 0
        ids, positions = ids.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[positions]
    return pa.DictionaryArray.from_arrays(positions, ids, safe=False)


def matrix_of(lists: Any, width: int) -> Floats:
    """Lists of one length as a matrix. A null list is a row of zeros."""
    matrix = np.zeros((len(lists), width), np.float32)
    present = lists.is_valid().to_numpy(zero_copy_only=False)
    matrix[present] = lists.flatten().to_numpy().reshape(-1, width)
    return matrix


def lengths_of(lists: Any) -> Any:
    """The length of each list, with 0 for a null one."""
    return lists.value_lengths().fill_null(0).to_numpy()


def offsets_of(lists: Any) -> Longs:
    """The indptr of the lists' flattened values. A null list is empty."""
    return np.concatenate([[0], np.cumsum(lengths_of(lists))])


def lists_of(indptr: Longs, values: Any) -> Any:
    """List u is `values[indptr[u]:indptr[u + 1]]`."""
    return pa.ListArray.from_arrays(pa.array(indptr, pa.int32()), values)


def rows_as_lists(matrix: Floats) -> Any:
    """The reverse of `matrix_of`."""
    return lists_of(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.reshape(-1))


def cells_of(indptr: Longs, values: Any) -> Any:
    """As `lists_of`, with each list as bytes, which Spark moves in one copy."""
    offsets = (indptr * values.itemsize).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(indptr) - 1, buffers)


def values_of(cells: Any, kind: Any) -> tuple[Longs, Any]:
    """The reverse of `cells_of`."""
    cells = cells.cast(pa.large_binary())
    _, offsets, data = cells.buffers()
    indptr = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    values = np.frombuffer(data or b"", np.uint8)[indptr[0] : indptr[-1]].view(kind)
    return (indptr - indptr[0]) // values.itemsize, values
