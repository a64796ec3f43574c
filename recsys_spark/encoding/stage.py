"""The encode stage: one row of indices for each user, which training and top-K both read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.encoding.id_maps import Encoder, IdMap, fit_ids
from recsys_spark.models.defaults import Shape

Store = Callable[[str, DataFrame], DataFrame]  # stores a named table, and returns the stored one


@dataclass(frozen=True)
class Encoded:
    """
    `histories` has a row for each user who is to get a list:
        user, index (null for a user without ratings), items, ratings, and also_seen,
        the items that were seen but not rated.
    `item_stats` has a row for each item:
        index, ratings (their number), popularity (their sum) and strength (of their sizes).
    Popularity and strength are measured from `neutral`, the rating that says nothing.
    """

    users: IdMap
    items: IdMap
    histories: DataFrame
    item_stats: DataFrame
    neutral: float

    def shape(self) -> Shape:
        ratings, strength = self.item_stats.agg(F.sum("ratings"), F.sum("strength")).collect()[0]
        return Shape(self.users.size, self.items.size, ratings, strength / ratings)

    def origin(self, implicit: bool) -> float:
        """What a model subtracts from each rating."""
        return self.neutral if implicit else 0.0


def encode(ratings: DataFrame, unrated: DataFrame, neutral: float, store: Store) -> Encoded:
    preference = F.col("rating").cast("double") - neutral
    stats = ratings.groupBy(F.col("item").alias("id")).agg(
        F.count("*").alias("ratings"),
        F.sum(preference).cast("float").alias("popularity"),
        F.sum(F.abs(preference)).cast("float").alias("strength"),
    )
    stats = stats.persist()
    try:
        items, encode_items = fit_ids(stats, partial(store, "items"))
        columns = "index", "ratings", "popularity", "strength"
        item_stats = store("item_stats", encode_items(stats).select(*columns))
    finally:
        stats.unpersist()
    user_ids = ratings.select(F.col("user").alias("id")).distinct()
    users, encode_users = fit_ids(user_ids, partial(store, "users"))
    histories = store("histories", _histories(ratings, unrated, encode_users, encode_items))
    return Encoded(users, items, histories, item_stats, neutral)


def _histories(
    ratings: DataFrame, unrated: DataFrame, encode_users: Encoder, encode_items: Encoder
) -> DataFrame:
    pairs = ratings.unionByName(unrated, allowMissingColumns=True)
    pairs = encode_items(pairs.withColumnRenamed("item", "id"))
    rated = F.col("rating").isNotNull()
    # Grouping first leaves one id to encode for each user, rather than for each rating.
    grouped = pairs.groupBy(F.col("user").alias("id")).agg(
        F.collect_list(F.when(rated, F.struct("index", "rating"))).alias("rated"),
        F.collect_list(F.when(~rated, F.col("index"))).alias("also_seen"),
    )
    return encode_users(grouped).select(
        F.col("id").alias("user"),
        "index",
        F.col("rated.index").alias("items"),
        F.col("rated.rating").alias("ratings"),
        "also_seen",
    )
