"""The recommend stage: broadcasts the eligible items, and ranks them in the users' tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce

from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Recommend
from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import TooLarge
from recsys_spark.impressions.exposure import with_shown
from recsys_spark.models.base import Model
from recsys_spark.models.registry import kind_of
from recsys_spark.recommend import explore_pool, new_items
from recsys_spark.recommend.decoding import PROPENSITIES, SCHEMA
from recsys_spark.recommend.item_shard import ItemShard, ListOptions, lists_from
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.users import users_to_serve, with_embeddings
from recsys_spark.spark import arrow
from recsys_spark.spark.resources import Budget

NO_SIDE_TABLES = SideTables()


@contextmanager
def recommend(
    data: Encoded,
    model: Model,
    config: Recommend,
    budget: Budget,
    side_tables: SideTables = NO_SIDE_TABLES,
    second: SecondStage | None = None,
) -> Iterator[arrow.Batches]:
    """Yields a list for every user, in `decoding.SCHEMA`. Valid until the context ends."""
    kind = kind_of(model.summary)
    if not kind.has_factors:  # new items need factors, which a compared model may lack
        config = config.model_copy(update={"new_items_share": None})
    seen_by = data.seen_by(config.exclude_seen)
    users = _users(data, model, config, side_tables, second)
    fill, rerank = config.fill or not kind.is_personal, second.rerank if second else None
    with (
        item_shards(data, model, config, budget, side_tables) as sent,
        with_embeddings(users, data, model, budget) as batches,
    ):
        if second and len(sent) > 1:
            raise TooLarge(kind.name)
        options = ListOptions(config.k, seen_by, fill, rerank)
        yield ranked(batches, sent, options, SCHEMA + PROPENSITIES * bool(config.explore))


def _users(
    data: Encoded,
    model: Model,
    config: Recommend,
    side_tables: SideTables,
    second: SecondStage | None,
) -> DataFrame:
    """Returns the users who get a list, with the columns that the ranker and the rules read."""
    users = users_to_serve(data, model, side_tables)
    if second or config.sink_after:
        users = with_shown(users, data, data.shown)
    if second:
        users = second.with_embeddings(users)
    if config.explore:
        users = explore_pool.with_categories(users, data, side_tables)
    if config.new_items_share or (config.explore and side_tables.content):
        seen = new_items.seen_by_user(data, side_tables, data.seen_by(config.exclude_seen))
        users = users.join(seen, "user", "left")
    return users if second or config.explore else users.drop("ratings", "days")


def ranked(
    users: arrow.Batches,
    sent: list[Broadcast[ItemShard]],
    options: ListOptions,
    schema: str = SCHEMA,
) -> arrow.Batches:
    """Ranks every shard for every user, and merges each user's lists if there are several."""
    parts = [users.map(partial(lists_from, shard, options), schema) for shard in sent]
    return parts[0] if len(parts) == 1 else arrow.Batches.of(_merge(parts, options.k))


def _merge(parts: list[arrow.Batches], k: int) -> DataFrame:
    """Keeps each user's best `k` entries over all shards, with popular items last.

    Ids sort as their indices do, so ties are broken as they are within a shard.
    """
    entries = F.transform(
        F.arrays_zip("items", "scores", "sources"),
        lambda entry: F.struct(
            (entry["sources"] == int(ListSource.POPULAR)).alias("popular"),
            (-entry["scores"]).alias("cost"),
            entry["items"].alias("item"),
            entry["sources"].alias("source"),
        ),
    )
    best = F.slice(F.sort_array(F.flatten(F.collect_list("entries"))), 1, k)
    every = reduce(DataFrame.union, (part.frame() for part in parts))
    return (
        every.select("user", entries.alias("entries"))
        .groupBy("user")
        .agg(best.alias("best"))
        .select(
            "user",
            F.col("best.item").alias("items"),
            F.transform("best", lambda entry: -entry["cost"]).alias("scores"),
            F.col("best.source").alias("sources"),
        )
    )
