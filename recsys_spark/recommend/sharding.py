"""Splits the eligible items into shards that each fit in one broadcast, and broadcasts them.

Ids are joined to the items before ranking: once for each item, rather than once for each list
entry.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import Broadcast

from recsys_spark.config.schema import Recommend
from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import ConfigError
from recsys_spark.models.base import Model, Summary
from recsys_spark.models.registry import kind_of
from recsys_spark.recommend import explore_pool, new_items
from recsys_spark.recommend.item_shard import ItemShard
from recsys_spark.recommend.rules import FreshInterest, NewItems
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.manifest import ListRules
from recsys_spark.spark import arrow
from recsys_spark.spark.resources import Budget

# Predicted stars are highest for items with one or two glowing ratings.
EXPLICIT_MIN_ITEM_RATINGS = 20

_TYPES_IF_ABSENT = {"features": pa.binary(), "categories": pa.list_(pa.string())}
ID_BYTES = 100  # allowed for an item's id, index and popularity


def rules_for(config: Recommend, summary: Summary) -> ListRules:
    """Resolves the list settings whose defaults depend on the model."""
    explicit = summary["feedback"] == "explicit"
    return ListRules(
        k=config.k,
        min_item_ratings=config.min_item_ratings or (EXPLICIT_MIN_ITEM_RATINGS if explicit else 1),
        # The popular model is the baseline, and stays the plain sum over the window.
        recent_popularity=config.recent_popularity and kind_of(summary).is_personal,
    )


def eligible_items(
    ids: IdMap, stats: pa.RecordBatch, rules: ListRules, side_tables: SideTables
) -> pa.RecordBatch:
    """Returns the rated items that may be recommended. Columns: index (ascending), popularity, id.

    `stats` is `Encoded.stats`.
    """
    is_eligible = stats["ratings"].to_numpy() >= rules.min_item_ratings
    if side_tables.allowed or side_tables.denied:
        listed = arrow.collect(side_tables.eligible(ids.table).select("index"))
        is_eligible &= np.isin(np.arange(ids.size), listed["index"].to_numpy() if listed else [])
    popularity = stats["recent" if rules.recent_popularity else "popularity"]
    items = pa.record_batch({"index": stats["index"], "popularity": popularity, "id": ids.ids})
    return items.filter(is_eligible)


def with_column(items: pa.RecordBatch, other: pa.RecordBatch | None, name: str) -> pa.RecordBatch:
    """Adds the column `name` of `other`, matched by index."""
    if not other:
        return items.append_column(name, pa.nulls(len(items), _TYPES_IF_ABSENT[name]))
    return items.append_column(name, other[name].take(pc.index_in(items["index"], other["index"])))


@contextmanager
def item_shards(
    data: Encoded, model: Model, config: Recommend, budget: Budget, side_tables: SideTables
) -> Iterator[list[Broadcast[ItemShard]]]:
    """Yields the broadcast shards, and destroys them when the context ends."""
    rules = rules_for(config, model.summary)
    items = eligible_items(data.items, data.stats, rules, side_tables)
    if config.fresh and side_tables.content:
        content = data.items.table.join(side_tables.content, "id", "inner")
        items = with_column(
            items, arrow.collect(content.select("index", "categories")), "categories"
        )
    ranges = shard_ranges(data, model, rules.min_item_ratings, budget)
    with ExitStack() as cleanup:
        sent = []
        for first, last in ranges:
            start, stop = np.searchsorted(items["index"].to_numpy(), [first, last + 1])
            if share := items.take(np.arange(start, stop)):
                share = with_column(share, model.collect_items(first, last), "features")
                shard = _shard(share, data, model, config, side_tables)
                # Merging the shards' lists would undo a rule.
                if (shard.rules or shard.sink_after) and len(ranges) > 1:
                    raise ConfigError(
                        "List rules, such as recommend.fresh, explore and sink_after, need "
                        f"all items in one broadcast, and these take {len(ranges)}. Give the "
                        "driver and the executors more memory."
                    )
                sent.append(data.histories.sparkSession.sparkContext.broadcast(shard))
                cleanup.callback(sent[-1].destroy)
        if not sent:
            raise ConfigError(
                "recommend.allow and recommend.deny leave no rated item. "
                "Check that their ids are the source's."
            )
        yield sent


def shard_ranges(data: Encoded, model: Model, fewest: int, budget: Budget) -> list[tuple[int, int]]:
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
        room = budget.broadcast_bytes + (ends[start - 1] if start else 0)
        stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
        ranges.append((int(indices[start]), int(indices[stop - 1])))
        start = stop
    return ranges


def co_rated(data: Encoded, model: Model) -> NDArray[np.bool_]:
    """By item index: whether a rating of it tells the model something about the user."""
    return data.item_counts > kind_of(model.summary).is_collaborative


def _shard(
    items: pa.RecordBatch, data: Encoded, model: Model, config: Recommend, side_tables: SideTables
) -> ItemShard:
    sink_after, placed = config.sink_after if data.shown else 0, None
    shard = ItemShard(items, model.make_scorer, co_rated(data, model), sink_after)
    if config.fresh and side_tables.touched:
        shares = config.fresh.share, config.fresh.max_share
        shard.rules.append(FreshInterest(items, model.make_scorer, *shares, config.fill))
    if config.new_items_share and (placed := new_items.place(data, model, side_tables)):
        shard.rules.append(NewItems(placed, model.make_scorer, config.new_items_share))
        shard.unrated_items.append(placed)
    if config.explore:
        rule = explore_pool.for_run(data, items["index"], placed, config.explore, side_tables)
        shard.rules.append(rule)
        shard.unrated_items.append(rule.pool)
    return shard
