"""Splits the eligible items into shards that are each small enough to share with the tasks.

Ids are joined to the items before ranking: once for each item, rather than once for each list
entry.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.content import MOST_NEW_ITEMS
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Shared
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.lists import Ragged
from recsys_spark.models.base import Model, Summary
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.decoding import listed_ids
from recsys_spark.recommend.groups.building import dormant_ids, member_choice
from recsys_spark.recommend.item_shard import ItemShard
from recsys_spark.recommend.new_items import NewItems
from recsys_spark.recommend.requests import Reranker
from recsys_spark.recommend.rules.min_item_ratings import fewest_ratings
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.user_batch import ItemFacts
from recsys_spark.runs.manifest import ListRules

ID_BYTES = 100  # allowed for an item's id, index and popularity


class ShardParts(NamedTuple):
    """What a rule builds its step from."""

    shard: ItemShard
    data: Dataset
    model: Model
    settings: Recommend
    tables: SideTables


def rules_for(config: Recommend, summary: Summary) -> ListRules:
    """Resolves the list settings whose defaults depend on the model."""
    return ListRules(
        k=config.k,
        min_item_ratings=fewest_ratings(config.min_item_ratings, summary["feedback"]),
        # The popular model is the baseline, and stays the plain sum over the window.
        recent_popularity=config.recent_popularity and spec_class(summary).is_personal,
    )


def eligible_items(
    ids: IdMap, stats: pa.RecordBatch, rules: ListRules, side_tables: SideTables
) -> pa.RecordBatch:
    """Returns the rated items that may be recommended. Columns: index (ascending), popularity, id.

    `stats` is `Dataset.stats`.
    """
    is_eligible = stats["ratings"].to_numpy() >= rules.min_item_ratings
    is_eligible &= side_tables.is_eligible(ids)
    popularity = stats["recent" if rules.recent_popularity else "popularity"]
    items = pa.record_batch({"index": stats["index"], "popularity": popularity, "id": ids.ids})
    return items.filter(is_eligible)


def ranker_items(
    data: Dataset, model: Model, rules: ListRules, side_tables: SideTables
) -> pa.RecordBatch:
    """Returns the items that may be a ranker's candidates. Columns: index (ascending), id."""
    rated = most_active(eligible_items(data.items, data.stats, rules, side_tables), data, model)
    new = _eligible_new_items(data, rules, side_tables)
    return arrow.one_batch(
        pa.Table.from_batches([rated.select(["index", "id"]).cast(new.schema), new])
    )


def _eligible_new_items(data: Dataset, rules: ListRules, side_tables: SideTables) -> pa.RecordBatch:
    """Returns the index and the id of those of the dataset's new items that may be listed."""
    ids = data.new_ids
    items = pa.record_batch({"index": data.items.size + np.arange(len(ids), dtype="i4"), "id": ids})
    if not len(ids) or rules.min_item_ratings > 1:
        return items[:0]
    return items.filter(side_tables.is_eligible(IdMap.from_ids(ids, data.engine)))


def with_column(items: pa.RecordBatch, other: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """Adds the column `name` of `other`, matched by index."""
    return items.append_column(name, other[name].take(pc.index_in(items["index"], other["index"])))


def most_active(items: pa.RecordBatch, data: Dataset, model: Model) -> pa.RecordBatch:
    """Returns those of `items` that fit in one broadcast, and leaves out the least rated lately.

    A ranker needs this, since it orders all of a user's candidates together.
    """
    indices = items["index"].to_numpy()
    sizes = model.item_bytes(_size_with(items, data))[indices] + ID_BYTES
    if sizes.sum() <= (room := data.engine.budget.shared_bytes):
        return items
    recent = np.append(data.stats["recent"].to_numpy(), np.inf)  # new items come first
    order = np.argsort(-recent.take(indices, mode="clip"), kind="stable")
    fitting = max(1, int(np.searchsorted(np.cumsum(sizes[order]), room, side="right")))
    return items.take(np.sort(order[:fitting]))


def with_features(items: pa.RecordBatch, data: Dataset, model: Model) -> pa.RecordBatch:
    """Adds the embeddings of items that fit in one broadcast."""
    features = model.features_of(items["index"].to_numpy(), _size_with(items, data))
    return items.append_column("features", features)


def _size_with(items: pa.RecordBatch, data: Dataset) -> int:
    """The number of indices that covers the rated items, and any new ones among `items`."""
    return max(data.items.size, int(items["index"].to_numpy().max(initial=0)) + 1)


def item_shards(
    data: Dataset,
    model: Model,
    config: Recommend,
    side_tables: SideTables,
    cache: Cache,
    ranker: Reranker | None = None,
) -> list[Shared[ItemShard]]:
    """Returns the shared shards. A carousel without any eligible item gets one empty shard."""
    rules = rules_for(config, model.summary)
    items = eligible_items(data.items, data.stats, rules, side_tables)
    ranges = [(0, -1)]
    if items or (side_tables.name == MAIN and not side_tables.new_items):
        ranges = shard_ranges(data, model, rules.min_item_ratings)
    new = side_tables.new_items
    if not items and side_tables.name == MAIN and not (new and new.fill and len(new.eligible)):
        raise ConfigError(
            f"{' and '.join(side_tables.limiting_keys())} leave no rated item. Check that "
            "their ids are the source's, and any condition."
        )
    indices = items["index"].to_numpy()
    parts = [items.take(np.arange(*np.searchsorted(indices, [a, b + 1]))) for a, b in ranges]
    if ranker and items:
        parts = [most_active(items, data, model)]
    sent: list[Shared[ItemShard]] = []
    for part in [each for each in parts if each] or [items]:
        shard = _shard(with_features(part, data, model), data, model, config, side_tables, ranker)
        if sent:  # each new item is in the first shard alone
            shard.fills_with_new, shard.new_items, shard.embed_content = False, None, None
        if shard.steps or not config.is_ranked:
            check_one_shard(len(ranges))
        if side_tables.groups and side_tables.groups.episodes.any():
            check_one_shard(len(parts))
        sent.append(cache.share(shard))
    return sent


def check_one_shard(shards: int) -> None:
    """Merging the shards' lists would undo a rule."""
    if shards > 1:
        raise ConfigError(
            "Settings such as fresh, boost, explore, max_per_category, only_seen, leave_out and "
            f"catalogue.order need all items in one broadcast, and these take {shards}. Give the "
            "driver and the executors more memory."
        )


def shard_ranges(data: Dataset, model: Model, fewest: int) -> list[tuple[int, int]]:
    """Returns the first and the last item index of each shard."""
    ratings = data.item_counts
    if ratings.max() < fewest:
        raise ConfigError(
            f"No item has {fewest} ratings; the most is {ratings.max()}. "
            "Lower recommend.min_item_ratings."
        )
    indices = np.flatnonzero(ratings >= fewest)
    ends = np.cumsum(model.item_bytes(data.items.size)[indices] + ID_BYTES)
    ranges, start = [], 0
    while start < len(indices):
        room = data.engine.budget.shared_bytes + (ends[start - 1] if start else 0)
        stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
        ranges.append((int(indices[start]), int(indices[stop - 1])))
        start = stop
    return ranges


def co_rated(data: Dataset, model: Model) -> NDArray[np.bool_]:
    """By item index: whether a rating of it tells the model something about the user."""
    return data.item_counts > spec_class(model.summary).is_collaborative


def _shard(
    items: pa.RecordBatch,
    data: Dataset,
    model: Model,
    config: Recommend,
    side_tables: SideTables,
    ranker: Reranker | None,
) -> ItemShard:
    shard = ItemShard(items, model.make_scorer, co_rated(data, model), data.items.size)
    if ranker:
        shard.unrated = _eligible_new_items(data, rules_for(config, model.summary), side_tables)
        shard.next_index += len(data.new_ids)
        shard.ranks_new_items = ranker.ranks_new_items
    if side_tables.new_items:
        _add_new_items(shard, data, side_tables.new_items)
    for rule in config.reorderings():
        parts = ShardParts(shard, data, model, config, side_tables)
        rule.add_to_shard(getattr(config, rule.key), parts)
    if side_tables.external:
        shard.number(_unrated_external_ids(data, side_tables))
    if side_tables.groups and rules_for(config, model.summary).min_item_ratings == 1:
        shard.number(dormant_ids(data, config, side_tables))
    if side_tables.known_ids is not None:
        shard.facts = _facts(shard, data, side_tables)
    if side_tables.groups:
        unrated = shard.unrated_ids(
            pa.array(np.arange(data.items.size, shard.next_index, dtype="i4"))
        )
        ids = pa.concat_arrays([data.items.ids, unrated])
        shard.choice = member_choice(data, config, side_tables, ids, shard.facts)
    return shard


def _add_new_items(shard: ItemShard, data: Dataset, new: NewItems) -> None:
    indices, recent = shard.number(new.content.ids.take(new.eligible)), new.recent_releases(data)
    shard.embed_content = new.embedder(data)
    shard.counted_as_new = np.union1d(recent[recent < data.items.size], indices).astype(np.int32)
    if len(indices):
        shard.new_items = new.as_items(new.eligible, indices, new.predicted_popularity(data))
        shard.fills_with_new = new.fill


def _unrated_external_ids(data: Dataset, side_tables: SideTables) -> pa.Array:
    """Returns the eligible items of the external lists that have no rating."""
    assert side_tables.external
    ids = data.with_lead_ids(listed_ids(side_tables.external), "id").distinct()
    unrated = side_tables.eligible(ids.join(data.items.table, "id", "anti"))
    if len(found := unrated.collect(MOST_NEW_ITEMS + 1)) > MOST_NEW_ITEMS:
        raise ConfigError(
            f"The external lists hold over {MOST_NEW_ITEMS:,} items without a rating. "
            "Check that their ids are the source's."
        )
    return found["id"].sort()


def _facts(shard: ItemShard, data: Dataset, side_tables: SideTables) -> ItemFacts:
    """An item's key is its position in `known_ids`, or one beyond them if it is not there."""
    ids, rated = side_tables.known_ids, data.items.size
    keys = np.arange(shard.next_index, dtype=np.int32)
    keys[rated:] = len(ids)
    unrated = pc.index_in(shard.unrated["id"], ids).fill_null(len(ids))
    keys[shard.unrated["index"].to_numpy()] = unrated
    categories = side_tables.categories or Ragged.nothing(len(ids) + 1)
    return ItemFacts(keys, side_tables.stores.stock if side_tables.stores else None, categories)
