"""One row for each user, with their items and ratings packed into bytes.

Spark handles an array value by value, at every read, shuffle and write, but bytes in one copy.
`items` and `also_seen` hold little-endian int32 item indices, and `ratings` float32 values.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import arrow
from recsys_spark.kernels.arrays import Longs

PACKED = {"items": "<i4", "ratings": "<f4", "also_seen": "<i4"}


def pack(values: Any, users: Any, size: int) -> Any:
    """A cell for each of `size` users. `users` is ascending, and says whose each value is."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(users, minlength=size))])
    return arrow.cells_of(starts, values)


def merge(parts: DataFrame) -> DataFrame:
    """Join the rows of each `id`. Stored ratings keep a user together, so most have only one."""
    grouped = parts.groupBy("id").agg(F.collect_list(F.struct(*PACKED)).alias("parts"))
    joined = (f"aggregate(parts.{name}, X'', (a, b) -> concat(a, b)) as {name}" for name in PACKED)
    return grouped.selectExpr("id", *joined)


def unpack(batch: Any, column: str) -> tuple[Longs, Any]:
    """Where each user's values start, and the values end to end."""
    return arrow.values_of(batch[column], PACKED[column])


def rated_users(histories: DataFrame) -> DataFrame:
    return histories.where(F.col("index").isNotNull())


def as_rows(histories: DataFrame) -> DataFrame:
    """A row for each rating: the user's index, the item's index and the rating."""
    rated = rated_users(histories).select("index", "items", "ratings")
    return arrow.map_batches(rated, _rows, "user int, item int, rating float")


def _rows(batch: Any) -> list[Any]:
    (starts, items), (_, ratings) = unpack(batch, "items"), unpack(batch, "ratings")
    users = np.repeat(batch["index"].to_numpy(), np.diff(starts))
    return [pa.record_batch({"user": users, "item": items, "rating": ratings})]
