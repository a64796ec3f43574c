"""Encodes blocks of ratings as a `Dataset`: id maps, item statistics and histories."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset import outliers
from recsys_spark.dataset.block_encoder import BlockEncoder, BlockTotals, ItemMap, user_ids
from recsys_spark.dataset.dataset import Bounded, Dataset, IdMap
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.groups import Groups, roll_up
from recsys_spark.dataset.histories import TIMES, end_of_day
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.pairs import RatingRule
from recsys_spark.engine.base import Shared, Store, Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.bounds import UNBOUNDED, Bounds


def encode(
    pairs: UserBlocks,
    neutral: float,
    store: Store = lambda _, table: table,
    rule: RatingRule | None = None,
    with_days: bool = False,
    groups: Groups | None = None,
) -> Dataset:
    """Numbers the users and items, and packs each user's history into one row.

    Args:
        pairs: Has the columns item, rating (NaN if the item was only seen) and perhaps day.
        neutral: The rating that shows no preference.
        store: Gets the tables users, items, item_stats and histories. By default they stay in the
            cache of `pairs`, and the dataset is valid until that is closed.
        rule: How the ratings were made. Without it, nothing is capped or sampled.
        with_days: Whether the histories get the day and the age of each rating.
        groups: With them, each is one item, and `store` also gets member_stats. They need `rule`.
    """
    member_stats = None
    if groups and rule:
        pairs, likes = roll_up(pairs, groups, rule)
        rows = pa.table({"index": groups.rows["index"], "popularity": likes})
        member_stats = store("member_stats", pairs.blocks.engine.table(rows))
    engine, last_day = pairs.blocks.engine, rule.last_day if rule else 0
    bounds = outliers.fit_bounds(pairs.blocks, neutral, rule.stars) if rule else UNBOUNDED
    offset = rule.utc_offset if rule else 0
    encoder = BlockEncoder(pairs.item_ids, neutral, bounds, end_of_day(last_day, offset))
    totals = _totals(pairs, encoder, None)
    is_rated, limits = totals.items.ratings > 0, totals.items.second
    indices = np.where(is_rated, np.cumsum(is_rated) - 1, -1).astype(np.int32)
    item_map = pairs.cache.share(ItemMap(indices, limits))
    sums = pairs.blocks.map(partial(encoder.item_sums, item_map, last_day)).reduce(add, np.zeros(1))
    popularity, strength, recent, capped = sums[:, is_rated]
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
    items = IdMap(store("items", engine.table(ids)), len(ids))
    times = ["days", *["ages"] * ("time" in pairs.columns)] * with_days
    users, histories = _store_users(pairs, encoder, item_map, totals, store, times)
    bounded = Bounded(bounds, int(capped.sum()), totals.sampled, int(totals.items.ratings.sum()))
    stored_stats = store("item_stats", engine.table(pa.table(stats)))
    tracked = rule.behaviours if rule else None
    return Dataset(
        users,
        items,
        histories,
        stored_stats,
        neutral,
        last_day,
        bounded,
        tracked,
        utc_offset=offset,
        group_table=InProcess().table(groups.rows) if groups else None,
        member_stats=member_stats,
    )


def encode_against(
    data: Dataset, bounds: Bounds, rule: RatingRule, pairs: UserBlocks, store: Store
) -> Dataset:
    """Encodes other users for fold-in, with the item indices of `data` and the given bounds.

    Items that `data` lacks are dropped.
    """
    if data.groups:
        pairs, _ = roll_up(pairs, data.groups, rule)
    indices = pc.index_in(pairs.item_ids.value, data.items.ids).fill_null(-1).to_numpy()
    limits = np.full(len(indices), np.inf) if bounds == UNBOUNDED else data.item_limits[indices]
    item_map = pairs.cache.share(ItemMap(indices, limits))
    encoder = BlockEncoder(pairs.item_ids, data.neutral, bounds, data.end)
    totals = _totals(pairs, encoder, item_map)
    times = [name for name in TIMES if name in data.histories.columns]
    users, histories = _store_users(pairs, encoder, item_map, totals, store, times)
    return replace(data, users=users, histories=histories)


def _totals(
    pairs: UserBlocks, encoder: BlockEncoder, item_map: Shared[ItemMap] | None
) -> BlockTotals:
    each = pairs.blocks.map_partitions(partial(encoder.totals, item_map))
    return each.reduce(BlockTotals.plus, BlockTotals(Extremes.none(), {}, 0))


def _store_users(
    pairs: UserBlocks,
    encoder: BlockEncoder,
    item_map: Shared[ItemMap],
    totals: BlockTotals,
    store: Store,
    times: list[str],
) -> tuple[IdMap, Table]:
    """Blocks hold ascending ranges of ids, so each numbers its users from where the last ended."""
    counts = (totals.users.get(block, 0) for block in range(pairs.blocks.size))
    first_indices = list(accumulate(counts, initial=0))
    names = ["items", "ratings", "also_seen", *times]
    names += ["behaviours", "also_seen_by"] * ("behaviours" in pairs.columns)
    names += ["members"] * ("members" in pairs.columns)
    work = partial(encoder.histories, item_map, first_indices, names)
    schema = ", ".join(["user string, index int", *(f"{name} binary" for name in names)])
    histories = pairs.blocks.engine.from_batches(
        pairs.cache.keep(pairs.blocks.map_partitions(work)), schema
    )
    stored = store("histories", histories)
    users = store("users", histories.map(user_ids, "index int, id string"))
    return IdMap(users, first_indices[-1]), stored
