"""The encode stage: builds the id maps, item statistics and histories that later stages read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark.encoding import outliers
from recsys_spark.encoding.chunks import (
    SUMS,
    ItemLimits,
    Weighing,
    item_totals,
    partial_histories,
    to_chunks,
    user_totals,
)
from recsys_spark.encoding.histories import merge, rated_users, unpack
from recsys_spark.encoding.id_maps import IdMap, fit_ids
from recsys_spark.encoding.shape import Shape
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.bounds import UNBOUNDED, Bounds
from recsys_spark.spark import arrow
from recsys_spark.spark.arrow import Batches, Store


class Bounded(NamedTuple):
    """The bounds on influence that encoding chose, and counts of their effect."""

    bounds: Bounds
    capped_ratings: int
    sampled_users: int
    kept_ratings: int


@dataclass(frozen=True)
class Encoded:
    """The encoded ratings: id maps, user histories and item statistics.

    `histories` has a row for each user who is to get a list. Columns:
        user, index: the id and the index, which is null for a user without ratings
        items, ratings: the rated items and their ratings, packed as `encoding.histories` describes
        also_seen: the items that were seen but not rated, also packed

    `item_stats` has a row for each item. Columns:
        index
        ratings: the number of its ratings
        popularity: their sum
        strength: the sum of their sizes (absolute values)
        recent: their time-decayed sum
        limit, capped: the cap on a rating's size, and how many ratings exceeded it

    Runs of release 0.2 lack limit and capped. Both tables reflect the ratings after capping and
    sampling. Sums and sizes are measured from `neutral`, the rating that shows no preference.
    """

    users: IdMap
    items: IdMap
    histories: DataFrame
    item_stats: DataFrame
    neutral: float
    last_day: int = 0  # the run's date, in days since 1970
    bounded: Bounded | None = None  # set by `encode`; None when loaded from a stored run

    @cached_property
    def _stats(self) -> pa.RecordBatch:
        return arrow.collect(self.item_stats).sort_by("index")  # 40 bytes an item

    @property
    def item_counts(self) -> Longs:
        """Each item's number of ratings."""
        return self._stats["ratings"].to_numpy()

    @property
    def item_limits(self) -> Doubles:
        """The cap on the size of each item's ratings."""
        return self._stats["limit"].to_numpy()

    def user_counts(self) -> DataFrame:
        """Returns each rated user's number of ratings. Columns: index, ratings."""
        return rated_users(self.histories).select("index", (F.length("items") / 4).alias("ratings"))

    def shape(self) -> Shape:
        ratings = int(self.item_counts.sum())
        strength = float(self._stats["strength"].to_numpy().sum(dtype=float))
        return Shape(self.users.size, self.items.size, ratings, strength / ratings)

    def mean_rating(self) -> float:
        total = self._stats["popularity"].to_numpy().sum(dtype=float)
        return float(self.neutral + total / self.item_counts.sum())

    def matrix(self, implicit: bool) -> sparse.csr_array:
        """Collects the users x items matrix to the driver. The caller must check that it fits."""
        users = arrow.collect(rated_users(self.histories).select("index", "items", "ratings"))
        users = users.sort_by("index")
        (indptr, items), (_, ratings) = unpack(users, "items"), unpack(users, "ratings")
        rows = ratings - np.float32(self.origin(implicit)), items, indptr
        return sparse.csr_array(rows, (self.users.size, self.items.size)).sorted_indices()

    def origin(self, implicit: bool) -> float:
        """Returns the value that a model subtracts from each rating."""
        return self.neutral if implicit else 0.0


def encode(
    ratings: Batches,
    unrated: Batches,
    neutral: float,
    store: Store,
    last_day: int = 0,
    with_days: bool = False,
    bound_as: Literal["stars", "sums"] | None = None,
) -> Encoded:
    """Encodes the ratings, and stores the tables users, items, item_stats and histories.

    `unrated` has the pairs that were seen but not rated. `bound_as` says what kind of ratings to
    bound; without it, nothing is capped or sampled.
    """
    with _cached(to_chunks(ratings).union(to_chunks(unrated))) as chunks:
        weighing = Weighing(neutral, UNBOUNDED, {})
        if bound_as:
            measured = outliers.by_user(user_totals(chunks, neutral))
            weighing = Weighing(neutral, *outliers.fit_bounds(measured, bound_as == "stars"))
        totals = item_totals(chunks, weighing, last_day)
        with _cached(_item_stats(totals, weighing.bounds)) as stats:
            items, encode_items = fit_ids(stats, partial(store, "items"))
            numbered = encode_items(stats).select("index", *stats.columns[1:])
            item_stats = store("item_stats", numbered)
        by_index = arrow.collect(item_stats.drop(*SUMS)).sort_by("index")
        catalogue = ItemLimits(items.ids_in_order(), by_index["limit"].to_numpy())
        users, histories = _encode_users(chunks, catalogue, weighing, store, with_days)
    bounded = Bounded(
        weighing.bounds,
        capped_ratings=int(by_index["capped"].to_numpy().sum()),
        sampled_users=len(weighing.shares),
        kept_ratings=int(by_index["ratings"].to_numpy().sum()),
    )
    return Encoded(users, items, histories, item_stats, neutral, last_day, bounded)


def encode_against(
    data: Encoded, bounds: Bounds, ratings: Batches, unrated: Batches, store: Store
) -> Encoded:
    """Encodes other users for fold-in, with the item indices of `data` and the given bounds.

    Items that `data` lacks are dropped.
    """
    chunks = to_chunks(ratings).union(to_chunks(unrated))
    shares, limits = {}, np.full(data.items.size, np.inf)
    if bounds != UNBOUNDED:
        shares = outliers.shares_kept(outliers.by_user(user_totals(chunks, data.neutral)), bounds)
        limits = data.item_limits
    catalogue = ItemLimits(data.items.ids_in_order(), limits)
    weighing = Weighing(data.neutral, bounds, shares)
    users, histories = _encode_users(chunks, catalogue, weighing, store, with_days=False)
    return replace(data, users=users, histories=histories)


def _encode_users(
    chunks: DataFrame, catalogue: ItemLimits, weighing: Weighing, store: Store, with_days: bool
) -> tuple[IdMap, DataFrame]:
    # Every item id passes through the driver, but of the user ids only the few sampled ones do.
    sent = chunks.sparkSession.sparkContext.broadcast(catalogue)
    try:
        with _cached(merge(partial_histories(chunks, sent, weighing, with_days))) as grouped:
            rated = grouped.where(F.length("items") > 0)
            users, encode_users = fit_ids(rated, partial(store, "users"))
            histories = encode_users(grouped).selectExpr(
                "id as user", "index", *grouped.columns[1:]
            )
            return users, store("histories", histories)
    finally:
        sent.destroy()


@contextmanager
def _cached(frame: DataFrame) -> Iterator[DataFrame]:
    try:
        yield frame.persist()
    finally:
        frame.unpersist()


def _item_stats(totals: DataFrame, bounds: Bounds) -> DataFrame:
    """Sums the chunks' totals by item.

    Each item's largest size is capped at its second largest, or at the usual size if that is more.
    """
    top = F.struct("top_strength", "top_recent", "top_popularity", "top_strays", "second")
    items = totals.groupBy("id").agg(
        *(F.sum(name).alias(name) for name in ("ratings", *SUMS, "strays")),
        F.sort_array(F.collect_list(F.when(F.col("top_strength") > 0, top)), False).alias("tops"),
    )
    first, second = F.get("tops", 0), F.get("tops", 1)
    limit = F.greatest(F.lit(bounds.usual), first["second"], second["top_strength"])
    cut = F.coalesce(1 - limit / first["top_strength"], F.lit(0.0))
    sums = (F.col(name) - cut * F.coalesce(first[f"top_{name}"], F.lit(0.0)) for name in SUMS)
    return items.select(
        "id",
        "ratings",
        *(total.cast("float").alias(name) for name, total in zip(SUMS, sums, strict=True)),
        limit.alias("limit"),
        (F.col("strays") + F.when((cut > 0) & (first["top_strays"] == 0), 1).otherwise(0)).alias(
            "capped"
        ),
    )
