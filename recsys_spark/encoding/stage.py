"""The encode stage: one row of indices for each user, which training and top-K both read."""

from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.encoding.histories import PACKED, group_by_user
from recsys_spark.encoding.id_maps import IdMap, fit_ids
from recsys_spark.models.defaults import Shape
from recsys_spark.runs.store import Store


@dataclass(frozen=True)
class Encoded:
    """
    `histories` has a row for each user who is to get a list:
        user, index (null for a user without ratings), and the packed items, ratings and
        also_seen, the items that were seen but not rated.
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
    pairs = ratings.unionByName(unrated, allowMissingColumns=True).withColumnRenamed("item", "id")
    # Grouping first leaves one id to encode for each user, rather than for each rating.
    grouped = group_by_user(encode_items(pairs)).persist()
    try:
        users, encode_users = fit_ids(grouped.where(F.length("items") > 0), partial(store, "users"))
        encoded = encode_users(grouped).select(F.col("id").alias("user"), "index", *PACKED)
        return Encoded(users, items, store("histories", encoded), item_stats, neutral)
    finally:
        grouped.unpersist()
