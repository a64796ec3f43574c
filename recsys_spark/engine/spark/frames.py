"""Moves Arrow record batches into and through DataFrames."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from recsys_spark.engine import arrow
from recsys_spark.engine.base import BatchFunction, Join, Shared
from recsys_spark.engine.spark.lazy import is_remote

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import RDD

_ROWS_FOR_THE_JVM = 100_000  # in one batch, once its dictionaries have been expanded


def analysed(frame: DataFrame) -> DataFrame:
    """Raises any error in the frame's query now. Spark Connect would wait until it is used."""
    if is_remote(frame.sparkSession):
        frame.selectExpr("0").schema  # noqa: B018  (after `where`, the client knows the schema)
    return frame


def through(
    steps: tuple[BatchFunction, ...], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Passes a task's batches through each step in turn. No step gets an empty one."""
    for step in steps:
        batches = chain.from_iterable(map(step, filter(len, batches)))
    yield from filter(len, batches)


def map_batches(
    frame: DataFrame, steps: tuple[BatchFunction, ...], schema: StructType
) -> DataFrame:
    return frame.mapInArrow(partial(through, (*steps, _without_dictionaries)), schema)


def from_batches(
    batches: RDD[pa.RecordBatch], spark: SparkSession, schema: StructType
) -> DataFrame:
    wrapped = batches.map(lambda batch: (pickle.dumps(batch, 5),))
    return map_batches(spark.createDataFrame(wrapped, "batch binary"), (_unpickled,), schema)


def rows_within(column: str, low: Any, high: Any, rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    return pa.table(rows).filter(arrow.within(column, low, high)).combine_chunks().to_batches()


def joined_to(
    other: Shared[pa.Table], keys: list[str], how: Join, rows: pa.RecordBatch
) -> list[pa.RecordBatch]:
    return [arrow.one_batch(arrow.join(pa.table(rows), other.value, keys, how))]


def _unpickled(cells: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (pickle.loads(cell.as_buffer()) for cell in cells.column(0))


def _without_dictionaries(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Spark takes only plain arrays."""
    plain = pa.schema([field.with_type(_plain(field.type)) for field in batch.schema])
    for start in range(0, len(batch), _ROWS_FOR_THE_JVM):
        part = batch.slice(start, _ROWS_FOR_THE_JVM)
        yield part if plain == batch.schema else part.cast(plain)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) and pa.types.is_dictionary(kind.value_type):
        return pa.list_(kind.value_type.value_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind
