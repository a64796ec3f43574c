"""The histories table: one row for each user, with their items and ratings packed into bytes.

Spark processes an array element by element at every read, shuffle and write, but moves bytes in one
copy. `items` and `also_seen` (seen but not rated) hold little-endian int32 item indices, and
`ratings` holds float32 values. For a time-aware model, `days` holds each rating's day since 1970,
as int32.
"""

from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Longs
from recsys_spark.spark import arrow

PACKED = {"items": "<i4", "ratings": "<f4", "also_seen": "<i4", "days": "<i4"}


def unpack(batch: pa.RecordBatch, column: str) -> tuple[Longs, NDArray[Any]]:
    """Returns a packed column in CSR form: the indptr, and all users' values concatenated."""
    return arrow.values_of(batch[column], PACKED[column])


def rated_users(histories: DataFrame) -> DataFrame:
    """Keeps the users who have a rating, and so an index."""
    return histories.where(F.col("index").isNotNull())


def as_rows(histories: DataFrame) -> DataFrame:
    """Returns a row for each rating. Columns: user and item (indices), rating, and day if kept."""
    timed = "days" in histories.columns
    rated = rated_users(histories).select("index", "items", "ratings", *["days"] * timed)
    return arrow.map_batches(rated, _rows, "user int, item int, rating float" + ", day int" * timed)


def _rows(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    packed = {name[:-1]: unpack(batch, name)[1] for name in batch.schema.names[1:]}
    users = np.repeat(batch["index"].to_numpy(), np.diff(unpack(batch, "items")[0]))
    return [pa.record_batch({"user": users, **packed})]


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


def day_of(number: int) -> date:
    return date(1970, 1, 1) + timedelta(number)
