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
from recsys_spark.recommend.shelf import PREDICTIONS, SCHEMA, Shelf
from recsys_spark.resources import Budget

# Predicted stars are highest for items with one or two glowing ratings.
EXPLICIT_MIN_ITEM_RATINGS = 20

_ID_BYTES = 100  # allowed for an item's id, index and popularity


def fewest_ratings(config: Recommend, summary: dict[str, Any]) -> int:
    explicit = summary["feedback"] == "explicit"
    return config.min_item_ratings or (EXPLICIT_MIN_ITEM_RATINGS if explicit else 1)


@contextmanager
def recommend(
    data: Encoded, model: Model, config: Recommend, budget: Budget
) -> Iterator[arrow.Batches]:
    """A list for every user, as `shelf.SCHEMA` has it. Valid until the context ends."""
    users = data.histories.join(model.user_features, "index", "left")
    users = users.select("user", "features", "items", "also_seen")
    with _shelves(data, model, fewest_ratings(config, model.summary), budget) as shelves:
        how = config.k, config.exclude_seen, config.fill or model.summary["name"] == "popular"
        ranks = (partial(_lists_for, shelf, how) for shelf in shelves)
        parts = [arrow.Batches.of(users).map(rank, SCHEMA) for rank in ranks]
        yield parts[0] if len(parts) == 1 else arrow.Batches.of(_merge(parts, config.k))


@contextmanager
def predict(data: Encoded, model: Model, pairs: DataFrame, budget: Budget) -> Iterator[DataFrame]:
    """Adds `prediction` to user and item: the model's, else the item's mean, else the mean."""
    stats = data.items.table.join(data.item_stats, "index", "inner")
    item_mean = (F.col("popularity") / F.col("ratings")).alias("item_mean")
    pairs = pairs.join(stats.select(F.col("id").alias("item"), "index", item_mean), "item", "left")
    mean = stats.agg(F.sum("popularity") / F.sum("ratings")).collect()[0][0]
    features = data.users.table.join(model.user_features, "index", "inner")
    users = pairs.groupBy("user").agg(F.collect_list("index").alias("wanted"))
    users = users.join(features.select(F.col("id").alias("user"), "features"), "user", "inner")
    with _shelves(data, model, 1, budget) as shelves:
        works = (partial(_predictions_for, shelf) for shelf in shelves)
        scores = reduce(_union, (arrow.map_batches(users, work, PREDICTIONS) for work in works))
        fallback = data.neutral + F.coalesce("item_mean", F.lit(mean))
        scored = pairs.join(scores, ["user", "index"], "left")
        scored = scored.withColumn("prediction", F.coalesce("prediction", fallback))
        yield scored.drop("index", "item_mean")


def _lists_for(shelf: Broadcast[Shelf], how: tuple[int, bool, bool], users: Any) -> Iterator[Any]:
    return shelf.value.lists_for(users, *how)


def _predictions_for(shelf: Broadcast[Shelf], users: Any) -> Iterator[Any]:
    return shelf.value.predictions_for(users)


@contextmanager
def _shelves(
    data: Encoded, model: Model, fewest: int, budget: Budget
) -> Iterator[list[Broadcast[Shelf]]]:
    """The items with enough ratings, in as many shares as it takes for each to fit a broadcast."""
    ratings = data.item_counts
    if ratings.max() < fewest:
        raise ConfigError(
            f"No item has {fewest} ratings; the most is {ratings.max()}. "
            "Lower recommend.min_item_ratings."
        )
    eligible = data.item_stats.where(F.col("ratings") >= fewest).select("index", "popularity")
    items = data.items.decode(eligible).join(model.item_features, "index", "left")
    indices = np.flatnonzero(ratings >= fewest)
    ends = np.cumsum(model.item_bytes(data.items.size)[indices] + _ID_BYTES)
    with ExitStack() as cleanup:
        shelves, start = [], 0
        while start < len(indices):
            room = budget.broadcast_bytes + (ends[start - 1] if start else 0)
            stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
            share = items.where(F.col("index").between(*indices[[start, stop - 1]].tolist()))
            shelf = Shelf(arrow.collect(share), model.make_ranker, ratings > 1)
            shelves.append(items.sparkSession.sparkContext.broadcast(shelf))
            cleanup.callback(shelves[-1].destroy)
            start = stop
        yield shelves


def _union(first: DataFrame, second: DataFrame) -> DataFrame:
    return first.unionByName(second)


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
    every = reduce(_union, (part.frame() for part in parts))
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
