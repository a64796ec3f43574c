"""The recommend stage: eligible items go to the users' tasks, and decoded lists come back.

Items are decoded before they are ranked: once each, rather than once for every list they are in.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import arrow
from recsys_spark.config.schema import Recommend
from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import ConfigError
from recsys_spark.models.base import Model
from recsys_spark.recommend.shelf import SCHEMA, Shelf
from recsys_spark.resources import Budget

# Predicted stars are highest for items with one or two glowing ratings.
EXPLICIT_MIN_ITEM_RATINGS = 20

_ID_BYTES = 100  # allowed for an item's id, index and popularity


@contextmanager
def recommend(
    data: Encoded, model: Model, config: Recommend, budget: Budget
) -> Iterator[arrow.Batches]:
    """A list for every user, as `shelf.SCHEMA` has it. Valid until the context ends."""
    users = data.histories.join(model.user_features, "index", "left")
    users = users.select("user", "features", "items", "also_seen")
    with ExitStack() as cleanup:
        parts = []
        for shelf in _shelves(data, model, config, budget):
            shared = users.sparkSession.sparkContext.broadcast(shelf)
            cleanup.callback(shared.destroy)
            rank = partial(_lists_for, shared, config.k, config.exclude_seen)
            parts.append(arrow.Batches.of(users).map(rank, SCHEMA))
        yield parts[0] if len(parts) == 1 else arrow.Batches.of(_merge(parts, config.k))


def _lists_for(shelf: Broadcast[Shelf], k: int, exclude_seen: bool, users: Any) -> Iterator[Any]:
    return shelf.value.lists_for(users, k, exclude_seen)


def _shelves(data: Encoded, model: Model, config: Recommend, budget: Budget) -> Iterator[Shelf]:
    """The eligible items, in as many shares as it takes for each to fit a broadcast."""
    explicit = model.summary["feedback"] == "explicit"
    fewest = config.min_item_ratings or (EXPLICIT_MIN_ITEM_RATINGS if explicit else 1)
    stats = arrow.collect(data.item_stats.select("index", "ratings"))  # 12 bytes an item
    ratings = np.zeros(data.items.size, np.int64)
    ratings[stats["index"].to_numpy()] = stats["ratings"].to_numpy()
    if ratings.max() < fewest:
        raise ConfigError(
            f"No item has {fewest} ratings; the most is {ratings.max()}. "
            "Lower recommend.min_item_ratings."
        )
    eligible = data.item_stats.where(F.col("ratings") >= fewest).select("index", "popularity")
    items = data.items.decode(eligible).join(model.item_features, "index", "inner")
    per_shelf = max(1, budget.broadcast_bytes // (model.item_bytes + _ID_BYTES))
    indices = np.flatnonzero(ratings >= fewest)
    for start in range(0, len(indices), per_shelf):
        first, last = indices[start : start + per_shelf][[0, -1]].tolist()
        share = items.where(F.col("index").between(first, last))
        yield Shelf(arrow.collect(share), model.make_ranker, ratings > 1)


def _merge(parts: list[arrow.Batches], k: int) -> DataFrame:
    """The best K of each user's lists. Ids sort as their indices do, so ties fall the same way."""
    entries = F.transform(
        "items",
        lambda item, at: F.struct(
            (at >= F.col("learned")).alias("popular"),
            (-F.col("scores")[at]).alias("cost"),
            item.alias("item"),
        ),
    )
    best = F.slice(F.sort_array(F.flatten(F.collect_list("entries"))), 1, k)
    every = reduce(lambda a, b: a.unionByName(b), (part.frame() for part in parts))
    return (
        every.select("user", entries.alias("entries"))
        .groupBy("user")
        .agg(best.alias("best"))
        .select(
            "user",
            F.col("best.item").alias("items"),
            F.transform("best", lambda entry: -entry["cost"]).alias("scores"),
            F.size(F.filter("best", lambda entry: ~entry["popular"])).alias("learned"),
        )
    )
