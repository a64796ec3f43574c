"""One row for each user, with their items and ratings packed into bytes.

Spark handles an array value by value, at every read, shuffle and write, but bytes in one copy.
`items` and `also_seen` hold little-endian int32 item indices, and `ratings` float32 values.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import arrow
from recsys_spark.kernels.arrays import Longs

PACKED = {"items": "<i4", "ratings": "<f4", "also_seen": "<i4"}

_PAIRS_AT_A_TIME = 2_000_000


def group_by_user(pairs: DataFrame) -> DataFrame:
    """From (user, index, rating or null) to (id, items, ratings, also_seen).

    Stored ratings keep a user's rows close together, so most users are whole before the shuffle.
    """
    schema = "id string, items binary, ratings binary, also_seen binary"
    parts = pairs.select("user", "index", "rating").mapInArrow(_group_partition, schema)
    grouped = parts.groupBy("id").agg(F.collect_list(F.struct(*PACKED)).alias("parts"))
    joined = (
        F.expr(f"aggregate(parts.{name}, X'', (a, b) -> concat(a, b)) {name}") for name in PACKED
    )
    return grouped.select("id", *joined)


def _group_partition(batches: Iterable[Any]) -> Iterator[Any]:
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= _PAIRS_AT_A_TIME:
            yield _group(waiting)
            waiting, rows = [], 0
    if rows:
        yield _group(waiting)


def _group(batches: list[Any]) -> Any:
    pairs = pa.Table.from_batches(batches).combine_chunks().to_batches()[0]
    users = pairs["user"].dictionary_encode()
    # Sorting numbers that carry their row is several times as fast as an argsort.
    keys = np.sort(users.indices.to_numpy().astype(np.int64) << 32 | np.arange(len(pairs)))
    codes, order = keys >> 32, keys & 0xFFFFFFFF
    items = pairs["index"].fill_null(-1).to_numpy()[order]  # a filtered item has no index
    ratings = pairs["rating"].to_numpy(zero_copy_only=False)[order]
    rated = ~np.isnan(ratings)

    def pack(values: Any, kept: Any) -> Any:
        sizes = 4 * np.bincount(codes[kept], minlength=len(users.dictionary))
        offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values[kept])]
        return pa.Array.from_buffers(pa.binary(), len(sizes), buffers)

    packed = pack(items, rated), pack(ratings, rated), pack(items, ~rated & (items >= 0))
    return pa.record_batch([users.dictionary, *packed], ["id", *PACKED])


def unpack(batch: Any, column: str) -> tuple[Longs, Any]:
    """Where each user's values start, and the values end to end."""
    cells = batch[column].cast(pa.large_binary())
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    values = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    return (starts - starts[0]) // 4, values.view(PACKED[column])


def as_rows(histories: DataFrame) -> DataFrame:
    """A row for each rating: the user's index, the item's index and the rating."""
    rated = histories.where(F.col("index").isNotNull()).select("index", "items", "ratings")
    return arrow.map_batches(rated, _rows, "user int, item int, rating float")


def _rows(batch: Any) -> list[Any]:
    (starts, items), (_, ratings) = unpack(batch, "items"), unpack(batch, "ratings")
    users = np.repeat(batch["index"].to_numpy(), np.diff(starts))
    return [pa.record_batch({"user": users, "item": items, "rating": ratings})]
