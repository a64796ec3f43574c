"""Puts the eligible items on shelves, in as many shares as it takes for each to fit a broadcast.

Items are decoded before they are ranked: once each, rather than once for every list they are in.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import arrow
from recsys_spark.config.schema import Recommend
from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import ConfigError
from recsys_spark.models.base import Model
from recsys_spark.recommend import new_items
from recsys_spark.recommend.extras import Extras
from recsys_spark.recommend.mixing import FreshInterest, NewItems
from recsys_spark.recommend.shelf import Shelf
from recsys_spark.resources import Budget
from recsys_spark.runs.manifest import ListRules

# Predicted stars are highest for items with one or two glowing ratings.
EXPLICIT_MIN_ITEM_RATINGS = 20

_ID_BYTES = 100  # allowed for an item's id, index and popularity


def rules_for(config: Recommend, summary: dict[str, Any]) -> ListRules:
    explicit = summary["feedback"] == "explicit"
    return ListRules(
        k=config.k,
        min_item_ratings=config.min_item_ratings or (EXPLICIT_MIN_ITEM_RATINGS if explicit else 1),
        # The popular model is the baseline, and stays the plain sum over the window.
        recent_popularity=config.recent_popularity and summary["name"] != "popular",
    )


def eligible_items(ids: IdMap, stats: DataFrame, rules: ListRules, extras: Extras) -> DataFrame:
    """index, popularity, id"""
    enough = stats.where(F.col("ratings") >= rules.min_item_ratings)
    popularity = F.col("recent" if rules.recent_popularity else "popularity").alias("popularity")
    return extras.eligible(ids.decode(enough.select("index", popularity)))


@contextmanager
def shelves(
    data: Encoded, model: Model, config: Recommend, budget: Budget, extras: Extras
) -> Iterator[list[Broadcast[Shelf]]]:
    rules = rules_for(config, model.summary)
    items = eligible_items(data.items, data.item_stats, rules, extras).join(
        model.item_features, "index", "left"
    )
    if config.fresh and extras.content:
        items = items.join(extras.content.select("id", "categories"), "id", "left")
    ranges = _shares(data, model, rules.min_item_ratings, budget)
    if len(ranges) > 1 and (config.fresh or config.new_items_share):
        raise ConfigError(
            "recommend.fresh and recommend.new_items_share need all items in one broadcast, and "
            f"these take {len(ranges)}. Give the driver and the executors more memory."
        )
    with ExitStack() as cleanup:
        sent = []
        for first, last in ranges:
            if share := arrow.collect(items.where(F.col("index").between(first, last))):
                shelf = _shelf(share.sort_by("index"), data, model, config, extras)
                sent.append(items.sparkSession.sparkContext.broadcast(shelf))
                cleanup.callback(sent[-1].destroy)
        if not sent:
            raise ConfigError(
                "recommend.allow and recommend.deny leave no rated item. "
                "Check that their ids are the source's."
            )
        yield sent


def _shares(data: Encoded, model: Model, fewest: int, budget: Budget) -> list[tuple[int, int]]:
    """The first and the last index of each."""
    ratings = data.item_counts
    if ratings.max() < fewest:
        raise ConfigError(
            f"No item has {fewest} ratings; the most is {ratings.max()}. "
            "Lower recommend.min_item_ratings."
        )
    indices = np.flatnonzero(ratings >= fewest)
    ends = np.cumsum(model.item_bytes(data.items.size)[indices] + _ID_BYTES)
    ranges, start = [], 0
    while start < len(indices):
        room = budget.broadcast_bytes + (ends[start - 1] if start else 0)
        stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
        ranges.append((int(indices[start]), int(indices[stop - 1])))
        start = stop
    return ranges


def _shelf(items: Any, data: Encoded, model: Model, config: Recommend, extras: Extras) -> Shelf:
    shelf = Shelf(items, model.make_ranker, data.item_counts > 1)
    if config.fresh and extras.touched:
        shares = config.fresh.share, config.fresh.max_share
        shelf.fresh = FreshInterest(items, model.make_ranker, *shares, config.fill)
    if config.new_items_share and (placed := new_items.place(data, model, extras)):
        shelf.new = NewItems(placed, model.make_ranker, config.new_items_share)
    return shelf
