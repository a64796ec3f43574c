"""Scores a few items for every user who may get them. This runs in tasks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Lists, Lookup, Ragged, row_ids, select_rows, where
from recsys_spark.recommend.item_shard import ItemShard, ListOptions
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch

SCORED = "item string, user string, score float, match float"  # the match breaks a ranker's ties

_USERS_AT_A_TIME = 2000


def best_users(
    shards: list[Shared[ItemShard]],
    options: ListOptions,
    ids: pa.Array,
    known_to_ranker: int,
    k: int,
    users: pa.RecordBatch,
) -> Iterator[pa.RecordBatch]:
    """Yields SCORED rows, among which are each item's best `k`.

    The ranker has features for the item indices below `known_to_ranker`.
    """
    for shard in (each.value for each in shards):
        for start in range(0, len(users), _USERS_AT_A_TIME):
            some = shard.users_for(users.slice(start, _USERS_AT_A_TIME), options)
            if found := _scored(shard, options, ids, known_to_ranker, some):
                yield _best_of_each_item(found, k)


def _scored(
    shard: ItemShard, options: ListOptions, ids: pa.Array, known_to_ranker: int, users: UserBatch
) -> pa.RecordBatch | None:
    wanted, names = _listable(shard, ids, users)
    if not len(some := np.flatnonzero(np.diff(wanted.indptr))):
        return None
    users, wanted = users.at(some), wanted._replace(indptr=np.unique(wanted.indptr))
    scores = matches = shard.model_scores(users, wanted)
    if options.rerank:
        ranked = _ranker_scores(options, users, wanted, known_to_ranker)
        scores = np.where(np.isnan(ranked), matches, ranked)
    owners = users.table["user"].take(row_ids(wanted))
    return pa.record_batch({"item": names, "user": owners, "score": scores, "match": matches})


def _listable(shard: ItemShard, ids: pa.Array, users: UserBatch) -> tuple[Ragged, pa.Array]:
    """Returns the items of `ids` that each user's list could hold, and the id of each entry."""
    size, indices = len(users.table), shard.indices_for(ids)
    every = Ragged(np.arange(size + 1) * len(indices), np.tile(indices, size))
    every = where(every, users.only.allows(every) & ~Lookup(users.seen, every).is_there())
    zeros = np.zeros(len(every.items), np.float32)
    decoded = shard.decode(users, Sourced(Lists(*every, zeros), zeros.astype(np.int8)))
    names = decoded["items"].flatten().cast(pa.string())
    is_asked = pc.is_in(names, ids)  # and not another episode
    return where(every, is_asked.to_numpy(zero_copy_only=False)), names.filter(is_asked)


def _ranker_scores(options: ListOptions, users: UserBatch, wanted: Ragged, known: int) -> Floats:
    """The items join the users' usual candidates, so that their features are as on a night."""
    rows = pa.array(np.arange(len(users.table)))
    numbered = users._replace(table=users.table.append_column("row", rows))

    def missing(candidates: Ragged, some: UserBatch) -> Sourced:
        own = select_rows(wanted, some.table["row"].to_numpy())
        own = where(own, (own.items < known) & ~Lookup(candidates, own).is_there())
        zeros = np.zeros(len(own.items), np.float32)
        return Sourced(Lists(*own, zeros), zeros.astype(np.int8))

    assert options.rerank
    scored = options.rerank(numbered, None, missing).lists
    return Lookup(Ragged(scored.indptr, scored.items), wanted).values(scored.scores, np.nan)


def _best_of_each_item(rows: pa.RecordBatch, k: int) -> pa.RecordBatch:
    order = [("item", "ascending"), ("score", "descending"), ("match", "descending")]
    rows = rows.sort_by([*order, ("user", "ascending")])
    items = rows["item"].dictionary_encode().indices.to_numpy()
    return rows.filter(np.arange(len(rows)) - np.searchsorted(items, items) < k)
