"""The encode stage: builds the id maps, item statistics and histories that later stages read."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from operator import add
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark.dataset import outliers
from recsys_spark.dataset.block_encoder import BlockEncoder, BlockTotals, ItemMap, user_ids
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import EVERY_EVENT, mask_of, rated_users, unpack
from recsys_spark.dataset.id_maps import IdMap
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.shape import Shape
from recsys_spark.engine import arrow
from recsys_spark.engine.arrow import Batches, Store
from recsys_spark.engine.spark.cache import tree_reduce
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.bounds import UNBOUNDED, Bounds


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
        days: the day of each rating, if a model needs it
        behaviours, also_seen_by: what the user did with each of those items, if that is tracked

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
    behaviours: tuple[str, ...] = ()  # the name of each bit of the histories' masks
    target: int = 0  # the mask of those that count as success, if the config names any
    shown: DataFrame | None = None  # with impressions, each pair's sums: see `exposure.pairs_of`

    def seen_by(self, exclude_seen: bool | list[str]) -> int:
        """Returns the mask of the behaviours that keep an item out of a user's list."""
        if isinstance(exclude_seen, bool):
            return EVERY_EVENT if exclude_seen else 0
        try:
            return mask_of(exclude_seen, self.behaviours)
        except ValueError:
            raise ConfigError(
                "The run was ingested without the behaviours that recommend.exclude_seen names. "
                "Start a new `run`."
            ) from None

    def purchases(self, exclude_seen: bool | list[str]) -> int:
        """The mask of the behaviours that make an item a user's own, or 0 if any event does."""
        return self.seen_by(exclude_seen) if isinstance(exclude_seen, list) else self.target

    @cached_property
    def stats(self) -> pa.RecordBatch:
        """`item_stats` on the driver, in index order."""
        return arrow.collect(self.item_stats).sort_by("index")  # 40 bytes an item

    @property
    def item_counts(self) -> Longs:
        """Each item's number of ratings."""
        return self.stats["ratings"].to_numpy()

    @property
    def item_limits(self) -> Doubles:
        """The cap on the size of each item's ratings."""
        return self.stats["limit"].to_numpy()

    def user_counts(self) -> Batches:
        """Returns each rated user's number of ratings. Columns: index, ratings."""
        count = (F.length("items") / 4).alias("ratings")
        return Batches.of(rated_users(self.histories).select("index", count))

    def training_rows(self, with_days: bool = False, start: DataFrame | None = None) -> Batches:
        """Returns the rated users' index, items and ratings, and a `key` to seed their vectors.

        `start` has an earlier model's user embeddings, which become a column of that name.
        """
        names = "index", "items", "ratings", *["days"] * with_days
        rows = rated_users(self.histories).select(*names, F.xxhash64("user").alias("key"))
        if start is not None:
            rows = rows.join(start.withColumnRenamed("features", "start"), "index", "left")
        return Batches.of(rows)

    def shape(self) -> Shape:
        ratings = int(self.item_counts.sum())
        strength = float(self.stats["strength"].to_numpy().sum(dtype=float))
        return Shape(self.users.size, self.items.size, ratings, strength / ratings)

    def mean_rating(self) -> float:
        total = self.stats["popularity"].to_numpy().sum(dtype=float)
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
    pairs: UserBlocks,
    neutral: float,
    store: Store,
    last_day: int = 0,
    with_days: bool = False,
    bound_as: Literal["stars", "sums"] | None = None,
) -> Encoded:
    """Encodes the ratings, and stores the tables users, items, item_stats and histories.

    `pairs` has the columns item, rating (NaN if the item was only seen) and perhaps day. `bound_as`
    says what kind of ratings to bound; without it, nothing is capped or sampled.
    """
    bounds = (
        outliers.fit_bounds(pairs.blocks, neutral, bound_as == "stars") if bound_as else UNBOUNDED
    )
    encoder = BlockEncoder(pairs.item_ids, neutral, bounds)
    totals = _totals(pairs, encoder, None)
    is_rated, limits = totals.items.ratings > 0, totals.items.second
    indices = np.where(is_rated, np.cumsum(is_rated) - 1, -1).astype(np.int32)
    item_map = pairs.cache.broadcast(ItemMap(indices, limits))
    sums = tree_reduce(pairs.blocks.map(partial(encoder.item_sums, item_map, last_day)), add, 0.0)
    popularity, strength, recent, capped = np.asarray(sums)[:, is_rated]
    stats = {
        "index": indices[is_rated],
        "ratings": totals.items.ratings[is_rated],
        "popularity": popularity.astype(np.float32),
        "strength": strength.astype(np.float32),
        "recent": recent.astype(np.float32),
        "limit": limits[is_rated],
        "capped": capped.astype(np.int64),
    }
    ids = pa.table({"index": indices[is_rated], "id": pairs.item_ids.value.filter(is_rated)})
    items = IdMap(store("items", ids), len(ids))
    users, histories = _store_users(pairs, encoder, item_map, totals, store, with_days)
    bounded = Bounded(bounds, int(capped.sum()), totals.sampled, int(totals.items.ratings.sum()))
    stored_stats = store("item_stats", pa.table(stats))
    return Encoded(users, items, histories, stored_stats, neutral, last_day, bounded)


def encode_against(data: Encoded, bounds: Bounds, pairs: UserBlocks, store: Store) -> Encoded:
    """Encodes other users for fold-in, with the item indices of `data` and the given bounds.

    Items that `data` lacks are dropped.
    """
    indices = pc.index_in(pairs.item_ids.value, data.items.ids).fill_null(-1).to_numpy()
    limits = np.full(len(indices), np.inf) if bounds == UNBOUNDED else data.item_limits[indices]
    item_map = pairs.cache.broadcast(ItemMap(indices, limits))
    encoder = BlockEncoder(pairs.item_ids, data.neutral, bounds)
    totals = _totals(pairs, encoder, item_map)
    users, histories = _store_users(pairs, encoder, item_map, totals, store, with_days=False)
    return replace(data, users=users, histories=histories)


def _totals(
    pairs: UserBlocks, encoder: BlockEncoder, item_map: Broadcast[ItemMap] | None
) -> BlockTotals:
    each = pairs.blocks.mapPartitionsWithIndex(partial(encoder.totals, item_map))
    return tree_reduce(each, BlockTotals.plus, BlockTotals(Extremes.none(), {}, 0))


def _store_users(
    pairs: UserBlocks,
    encoder: BlockEncoder,
    item_map: Broadcast[ItemMap],
    totals: BlockTotals,
    store: Store,
    with_days: bool,
) -> tuple[IdMap, DataFrame]:
    """Blocks hold ascending ranges of ids, so each numbers its users from where the last ended."""
    counts = (totals.users.get(block, 0) for block in range(pairs.blocks.getNumPartitions()))
    first_indices = list(accumulate(counts, initial=0))
    names = ["items", "ratings", "also_seen", *["days"] * with_days]
    names += ["behaviours", "also_seen_by"] * ("behaviours" in pairs.columns)
    work = partial(encoder.histories, item_map, first_indices, names)
    schema = ", ".join(["user string, index int", *(f"{name} binary" for name in names)])
    histories = Batches(pairs.cache.keep(pairs.blocks.mapPartitionsWithIndex(work)), (), schema)
    stored = store("histories", histories)
    users = store("users", histories.map(user_ids, "index int, id string"))
    return IdMap(users, first_indices[-1]), stored
