"""The encode stage: one row of indices for each user, which training and top-K both read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark import arrow
from recsys_spark.arrow import Batches
from recsys_spark.encoding.chunks import item_totals, partial_histories, to_chunks
from recsys_spark.encoding.histories import merge, rated_users, unpack
from recsys_spark.encoding.id_maps import IdMap, fit_ids
from recsys_spark.kernels.arrays import Longs
from recsys_spark.models.defaults import Shape
from recsys_spark.runs.store import Store


@dataclass(frozen=True)
class Encoded:
    """
    `histories` has a row for each user who is to get a list:
        user, index (null for a user without ratings), and the packed items, ratings and
        also_seen, the items that were seen but not rated.
    `item_stats` has a row for each item:
        index, ratings (their number), popularity (their sum), strength (of their sizes), and
        recent (their sum, with old ones faded), which a run of release 0.1 lacks.
    Popularity and strength are measured from `neutral`, the rating that says nothing.
    """

    users: IdMap
    items: IdMap
    histories: DataFrame
    item_stats: DataFrame
    neutral: float
    last_day: int = 0  # the run's date, in days since 1970

    @cached_property
    def _stats(self) -> Any:
        return arrow.collect(self.item_stats).sort_by("index")  # 20 bytes an item

    @property
    def item_counts(self) -> Longs:
        """Each item's number of ratings."""
        return self._stats["ratings"].to_numpy()

    def user_counts(self) -> DataFrame:
        """index, ratings"""
        return rated_users(self.histories).select("index", (F.length("items") / 4).alias("ratings"))

    def shape(self) -> Shape:
        ratings = int(self.item_counts.sum())
        strength = float(self._stats["strength"].to_numpy().sum(dtype=float))
        return Shape(self.users.size, self.items.size, ratings, strength / ratings)

    def mean_rating(self) -> float:
        total = self._stats["popularity"].to_numpy().sum(dtype=float)
        return float(self.neutral + total / self.item_counts.sum())

    def matrix(self, implicit: bool) -> Any:
        """Every rating, on the driver. The caller bounds their number."""
        users = arrow.collect(rated_users(self.histories).select("index", "items", "ratings"))
        users = users.sort_by("index")
        (starts, items), (_, ratings) = unpack(users, "items"), unpack(users, "ratings")
        rows = ratings - np.float32(self.origin(implicit)), items, starts
        return sparse.csr_array(rows, (self.users.size, self.items.size)).sorted_indices()

    def origin(self, implicit: bool) -> float:
        """What a model subtracts from each rating."""
        return self.neutral if implicit else 0.0


def encode(
    ratings: Batches,
    unrated: Batches,
    neutral: float,
    store: Store,
    last_day: int = 0,
    with_days: bool = False,
) -> Encoded:
    with _cached(to_chunks(ratings).union(to_chunks(unrated))) as chunks:
        with _cached(_item_stats(item_totals(chunks, neutral, last_day))) as stats:
            items, encode_items = fit_ids(stats, partial(store, "items"))
            numbered = encode_items(stats).select("index", *stats.columns[1:])
            item_stats = store("item_stats", numbered)
        users, histories = _encode_users(chunks, items, store, with_days)
    return Encoded(users, items, histories, item_stats, neutral, last_day)


def encode_against(data: Encoded, ratings: Batches, unrated: Batches, store: Store) -> Encoded:
    """Other users, on the items of `data`. Any other item is left out."""
    chunks = to_chunks(ratings).union(to_chunks(unrated))
    users, histories = _encode_users(chunks, data.items, store, with_days=False)
    return replace(data, users=users, histories=histories)


def _encode_users(
    chunks: DataFrame, items: IdMap, store: Store, with_days: bool
) -> tuple[IdMap, DataFrame]:
    # The catalogue's ids pass through the driver. Users' ids never do.
    item_ids = chunks.sparkSession.sparkContext.broadcast(items.ids_in_order())
    try:
        with _cached(merge(partial_histories(chunks, item_ids, with_days))) as grouped:
            rated = grouped.where(F.length("items") > 0)
            users, encode_users = fit_ids(rated, partial(store, "users"))
            histories = encode_users(grouped).selectExpr(
                "id as user", "index", *grouped.columns[1:]
            )
            return users, store("histories", histories)
    finally:
        item_ids.destroy()


@contextmanager
def _cached(frame: DataFrame) -> Iterator[DataFrame]:
    try:
        yield frame.persist()
    finally:
        frame.unpersist()


def _item_stats(totals: DataFrame) -> DataFrame:
    sums = (F.sum(name).cast("float").alias(name) for name in totals.columns[2:])
    return totals.groupBy("id").agg(F.sum("ratings").alias("ratings"), *sums)
