"""Pairs in chunks whose ids are numbered within the chunk.

Reading text ids is most of the cost of encoding. Chunks let one read serve both the item map and
the histories, and after it only each chunk's distinct ids are looked at.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import DataFrame

from recsys_spark import arrow
from recsys_spark.encoding.histories import PACKED, pack
from recsys_spark.kernels.arrays import Floats, Ints, stable_order

_PAIRS_PER_CHUNK = 2_000_000

# Recent popularity. What old ratings keep decides where the last weeks have too few to.
_RECENT_HALF_LIFE_DAYS, _OLD_WEIGHT = 7, 0.01


class _Chunk(NamedTuple):
    """Sorted by user. A pair that was only seen has NaN as its rating."""

    user_ids: Any
    item_ids: Any
    users: Ints
    items: Ints
    ratings: Floats
    days: Ints | None


def to_chunks(pairs: arrow.Batches) -> DataFrame:
    """From user, item and, unless they were only seen, rating and perhaps day."""
    return pairs.map_partitions(_chunk_partition, "chunk binary").frame()


def item_totals(chunks: DataFrame, neutral: float, last_day: int) -> DataFrame:
    """A row for each chunk and each item that is rated in it."""
    schema = "id string, ratings long, popularity double, strength double, recent double"
    return arrow.map_batches(chunks, partial(_item_totals, neutral, last_day), schema)


def partial_histories(chunks: DataFrame, item_ids: Broadcast[Any], with_days: bool) -> DataFrame:
    """A row for each chunk and each user in it. `item_ids` is in the order of the indices."""
    names = [name for name in PACKED if with_days or name != "days"]
    schema = ", ".join(["id string", *(f"{name} binary" for name in names)])
    return arrow.map_batches(chunks, partial(_histories, item_ids, names), schema)


def _chunk_partition(batches: Iterable[Any]) -> Iterator[Any]:
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= _PAIRS_PER_CHUNK:
            yield _chunk(waiting)
            waiting, rows = [], 0
    if rows:
        yield _chunk(waiting)


def _chunk(batches: list[Any]) -> Any:
    pairs = pa.Table.from_batches(batches)
    users, items = (pairs[name].dictionary_encode().combine_chunks() for name in ("user", "item"))
    order = stable_order(users.indices.to_numpy())
    numbers = users.indices.to_numpy()[order], items.indices.to_numpy()[order]
    if "rating" in pairs.column_names:
        ratings = pairs["rating"].to_numpy()[order]
    else:
        ratings = np.full(len(pairs), np.nan, np.float32)
    days = pairs["day"].cast(pa.int32()).to_numpy()[order] if "day" in pairs.column_names else None
    chunk = _Chunk(users.dictionary, items.dictionary, *numbers, ratings, days)
    return arrow.pickled(chunk, "chunk")


def _item_totals(neutral: float, last_day: int, batch: Any) -> Iterator[Any]:
    for chunk in arrow.unpickled(batch):
        rated = ~np.isnan(chunk.ratings)
        items, preferences = chunk.items[rated], chunk.ratings[rated].astype(np.float64) - neutral
        total = partial(np.bincount, items, minlength=len(chunk.item_ids))
        columns = {
            "id": chunk.item_ids,
            "ratings": total(),
            "popularity": total(weights=preferences).astype(np.float64),
            "strength": total(weights=np.abs(preferences)).astype(np.float64),
        }
        columns["recent"] = columns["popularity"]
        if chunk.days is not None:
            fresh = 0.5 ** ((last_day - chunk.days[rated]) / _RECENT_HALF_LIFE_DAYS)
            faded = preferences * (fresh + _OLD_WEIGHT)
            columns["recent"] = total(weights=faded).astype(np.float64)
        yield pa.record_batch(columns).filter(pa.array(columns["ratings"] > 0))


def _histories(item_ids: Broadcast[Any], names: list[str], batch: Any) -> Iterator[Any]:
    for chunk in arrow.unpickled(batch):
        indices = pc.index_in(chunk.item_ids, item_ids.value).fill_null(-1)
        items, only_seen = indices.to_numpy()[chunk.items], np.isnan(chunk.ratings)
        rated, seen = ~only_seen & (items >= 0), only_seen & (items >= 0)
        days = items if chunk.days is None else chunk.days  # a chunk without days has no rating
        parts = [(items, rated), (chunk.ratings, rated), (items, seen), (days, rated)][: len(names)]
        packed = (pack(values[of], chunk.users[of], len(chunk.user_ids)) for values, of in parts)
        yield pa.record_batch([chunk.user_ids, *packed], ["id", *names])
