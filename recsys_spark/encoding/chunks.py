"""Packs (user, item) pairs into dictionary-encoded chunks, and aggregates those chunks.

Reading text ids is most of the cost of encoding. With chunks, one read serves both the item map and
the histories, and later steps touch only each chunk's distinct ids. A rating's size is its distance
from the neutral rating, as in `kernels.bounds`.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import Broadcast
from pyspark.sql import DataFrame

from recsys_spark.encoding.histories import PACKED, pack
from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs, stable_order
from recsys_spark.kernels.bounds import Bounds, capped, sizes_of, unit_hashes
from recsys_spark.spark import arrow

SUMS = ("popularity", "strength", "recent")

_PAIRS_PER_CHUNK = 2_000_000

# Recent popularity decays with this half-life. Every rating also keeps a small constant weight,
# which orders the items that have too few recent ratings.
_RECENT_HALF_LIFE_DAYS, _OLD_WEIGHT = 7, 0.01


class Weighing(NamedTuple):
    """The settings by which ratings are capped and sampled."""

    neutral: float
    bounds: Bounds
    shares: dict[str, float]  # the fraction of ratings kept, by id of each sampled user


class ItemLimits(NamedTuple):
    """Each item's id and rating cap, in index order."""

    ids: pa.Array
    limits: Doubles  # the cap on the size of the item's ratings


class _Chunk(NamedTuple):
    """Pairs sorted by user. `users` and `items` are positions in `user_ids` and `item_ids`.

    A pair that was seen but not rated has NaN as its rating.
    """

    user_ids: pa.Array
    item_ids: pa.Array
    users: Ints
    items: Ints
    ratings: Floats
    days: Ints | None


def to_chunks(pairs: arrow.Batches) -> DataFrame:
    """Packs pairs into chunks, each pickled into one row of the column `chunk`.

    `pairs` has the columns user and item. Rated pairs also have rating, and optionally day.
    """
    return pairs.map_partitions(_chunk_partition, "chunk binary").frame()


def user_totals(chunks: DataFrame, neutral: float) -> DataFrame:
    """Returns a row for each chunk and each user with a rating in it.

    Columns: id, ratings (their number), strength (the sum of their sizes), largest (size).
    """
    schema = "id string, ratings long, strength double, largest double"
    return arrow.map_batches(chunks, partial(_user_totals, neutral), schema)


def item_totals(chunks: DataFrame, weighing: Weighing, last_day: int) -> DataFrame:
    """Returns a row for each chunk and each item with a rating in it, after sampling users.

    Columns: id, ratings (their number), the SUMS, strays (the number capped at `bounds.largest`),
    second and `top_*`. Among the item's sizes above `bounds.usual`, `top_*` is the largest one's
    contribution to each total, and `second` is the next size. They are 0 if there is no such size.
    """
    sums = ", ".join(f"{name} double" for name in SUMS)
    tops = ", ".join(f"top_{name} double" for name in (*SUMS, "strays"))
    schema = f"id string, ratings long, {sums}, strays long, second double, {tops}"
    return arrow.map_batches(chunks, partial(_item_totals, weighing, last_day), schema)


def partial_histories(
    chunks: DataFrame, catalogue: Broadcast[ItemLimits], weighing: Weighing, with_days: bool
) -> DataFrame:
    """Returns a row for each chunk and each user in it. Columns: id, and those of PACKED."""
    names = [name for name in PACKED if with_days or name != "days"]
    schema = ", ".join(["id string", *(f"{name} binary" for name in names)])
    return arrow.map_batches(chunks, partial(_histories, catalogue, weighing, names), schema)


def _chunk_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= _PAIRS_PER_CHUNK:
            yield _chunk(waiting)
            waiting, rows = [], 0
    if rows:
        yield _chunk(waiting)


def _chunk(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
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


def _user_totals(neutral: float, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    for chunk in arrow.unpickled(batch):
        rated = ~np.isnan(chunk.ratings)
        users, sizes = chunk.users[rated], sizes_of(chunk.ratings[rated], neutral)
        firsts = np.flatnonzero(np.diff(users, prepend=-1))
        if len(firsts):
            columns = {
                "id": chunk.user_ids.take(users[firsts]),
                "ratings": np.diff(firsts, append=len(users)),
                "strength": np.add.reduceat(sizes, firsts),
                "largest": np.maximum.reduceat(sizes, firsts),
            }
            yield pa.record_batch(columns)


def _sampled(chunk: _Chunk, shares: dict[str, float]) -> _Chunk:
    """Samples the ratings of the users in `shares`. Those left out become seen but not rated."""
    places = pc.index_in(chunk.user_ids, pa.array(list(shares), chunk.user_ids.type))
    if places.null_count == len(places):
        return chunk
    kept = np.array([*shares.values(), 1.0])[places.fill_null(-1).to_numpy()]
    pairs = np.flatnonzero((kept < 1)[chunk.users])
    hashes = unit_hashes(chunk.item_ids.take(chunk.items[pairs]).to_numpy(zero_copy_only=False))
    ratings = chunk.ratings.copy()
    ratings[pairs[hashes >= kept[chunk.users[pairs]]]] = np.nan
    return chunk._replace(ratings=ratings)


def _item_totals(
    weighing: Weighing, last_day: int, batch: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    neutral, bounds, shares = weighing
    for whole in arrow.unpickled(batch):
        chunk = _sampled(whole, shares)
        rated = ~np.isnan(chunk.ratings)
        items, given = chunk.items[rated], chunk.ratings[rated].astype(np.float64) - neutral
        preferences = np.clip(given, -bounds.largest, bounds.largest)
        sizes, faded = np.abs(preferences), preferences
        if chunk.days is not None:
            fresh = 0.5 ** ((last_day - chunk.days[rated]) / _RECENT_HALF_LIFE_DAYS)
            faded = preferences * (fresh + _OLD_WEIGHT)
        summed = {"popularity": preferences, "strength": sizes, "recent": faded}
        total = partial(np.bincount, items, minlength=len(chunk.item_ids))
        columns = {"id": chunk.item_ids, "ratings": total()}
        columns |= {name: total(weights=each).astype(np.float64) for name, each in summed.items()}
        strays = given != preferences
        columns["strays"] = np.bincount(items[strays], minlength=len(chunk.item_ids))
        first, second = _two_largest(items, sizes, bounds.usual, len(chunk.item_ids))
        columns["second"] = _at(sizes, second)
        columns |= {f"top_{name}": _at(each, first) for name, each in summed.items()}
        columns["top_strays"] = _at(strays, first)
        yield pa.record_batch(columns).filter(pa.array(columns["ratings"] > 0))


def _two_largest(items: Ints, sizes: Doubles, above: float, count: int) -> Longs:
    """Returns the positions of each item's two largest sizes, with the shape (2, count).

    Only sizes over `above` are considered, and -1 stands for none.
    """
    large = np.flatnonzero(sizes > above)
    places = np.full((2, count), -1)
    for found in places:
        most = np.zeros(count)
        np.maximum.at(most, items[large], sizes[large])
        best = large[sizes[large] == most[items[large]]]
        found[items[best]] = best
        large = large[found[items[large]] != large]
    return places


def _at(values: Doubles | NDArray[np.bool_], places: Longs) -> Doubles:
    """Returns `values[places]`, with 0 wherever the position is -1."""
    found = np.zeros(len(places))
    found[places >= 0] = values[places[places >= 0]]
    return found


def _histories(
    catalogue: Broadcast[ItemLimits], weighing: Weighing, names: list[str], batch: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    ids, limits = catalogue.value
    for whole in arrow.unpickled(batch):
        chunk = _sampled(whole, weighing.shares)
        indices = pc.index_in(chunk.item_ids, ids).fill_null(-1)
        items, only_seen = indices.to_numpy()[chunk.items], np.isnan(chunk.ratings)
        rated, seen = ~only_seen & (items >= 0), only_seen & (items >= 0)
        ratings = capped(chunk.ratings, limits[items], weighing.neutral)
        days = items if chunk.days is None else chunk.days  # a chunk without days has no rating
        parts = [(items, rated), (ratings, rated), (items, seen), (days, rated)][: len(names)]
        packed = (pack(values[of], chunk.users[of], len(chunk.user_ids)) for values, of in parts)
        yield pa.record_batch([chunk.user_ids, *packed], ["id", *names])
