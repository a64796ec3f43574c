"""One row for each user, with their items and ratings packed into bytes.

Spark handles an array value by value, at every read, shuffle and write, but bytes in one copy.
`items` and `also_seen` hold little-endian int32 item indices, and `ratings` float32 values.
For a model with time, `days` holds each rating's day since 1970, as int32.
"""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Longs
from recsys_spark.spark import arrow

PACKED = {"items": "<i4", "ratings": "<f4", "also_seen": "<i4", "days": "<i4"}


def pack(values: Any, users: Any, size: int) -> Any:
    """A cell for each of `size` users. `users` is ascending, and says whose each value is."""
    indptr = np.concatenate([[0], np.cumsum(np.bincount(users, minlength=size))])
    return arrow.cells_of(indptr, values)


def merge(parts: DataFrame) -> DataFrame:
    """Join the rows of each `id`. Stored ratings keep a user together, so most have only one."""
    names = parts.columns[1:]
    grouped = parts.groupBy("id").agg(F.collect_list(F.struct(*names)).alias("parts"))
    joined = (f"aggregate(parts.{name}, X'', (a, b) -> concat(a, b)) as {name}" for name in names)
    return grouped.selectExpr("id", *joined)


def unpack(batch: Any, column: str) -> tuple[Longs, Any]:
    """Where each user's values start, and the values end to end."""
    return arrow.values_of(batch[column], PACKED[column])


def rated_users(histories: DataFrame) -> DataFrame:
    return histories.where(F.col("index").isNotNull())


def as_rows(histories: DataFrame) -> DataFrame:
    """A row for each rating: the user's and the item's index, the rating, and perhaps its day."""
    timed = "days" in histories.columns
    rated = rated_users(histories).select("index", "items", "ratings", *["days"] * timed)
    return arrow.map_batches(rated, _rows, "user int, item int, rating float" + ", day int" * timed)


def _rows(batch: Any) -> list[Any]:
    packed = {name[:-1]: unpack(batch, name)[1] for name in batch.schema.names[1:]}
    users = np.repeat(batch["index"].to_numpy(), np.diff(unpack(batch, "items")[0]))
    return [pa.record_batch({"user": users, **packed})]


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days
