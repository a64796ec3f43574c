"""Predicts ratings for given (user, item) pairs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce

from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Recommend
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.models.base import Model, ScoresByDay
from recsys_spark.recommend.item_shard import PREDICTIONS, ItemShard, predictions_from
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables


@contextmanager
def predict(data: Encoded, model: Model, pairs: DataFrame, budget: Budget) -> Iterator[DataFrame]:
    """Adds `prediction` to a table of user and item ids. It is valid until the context ends.

    Where the model has no score, the prediction is the item's mean rating, or else the global mean.
    A time-aware model also needs each pair's `day`.
    """
    stats = data.items.table.join(data.item_stats, "index", "inner")
    item_mean = (data.neutral + F.col("popularity") / F.col("ratings")).alias("item_mean")
    pairs = pairs.join(stats.select(F.col("id").alias("item"), "index", item_mean), "item", "left")
    every_item = Recommend.model_validate({"min_item_ratings": 1, "sink_after": 0})
    with item_shards(data, model, every_item, budget, SideTables()) as sent:
        if isinstance(model, ScoresByDay):
            scores = _on_their_days(data, model, pairs)
        else:
            scores = _from_shards(data, model, pairs, sent)
        best_known = F.coalesce("prediction", "item_mean", F.lit(data.mean_rating()))
        scored = pairs.join(scores, ["user", "index"], "left").withColumn("prediction", best_known)
        yield scored.drop("index", "item_mean")


def _from_shards(
    data: Encoded, model: Model, pairs: DataFrame, sent: list[Broadcast[ItemShard]]
) -> DataFrame:
    features = data.users.table.join(model.user_embeddings, "index", "inner")
    users = pairs.groupBy("user").agg(F.collect_list("index").alias("wanted"))
    users = users.join(features.select(F.col("id").alias("user"), "features"), "user", "inner")
    works = (partial(predictions_from, shard) for shard in sent)
    return reduce(DataFrame.union, (arrow.map_batches(users, work, PREDICTIONS) for work in works))


def _on_their_days(data: Encoded, model: ScoresByDay, pairs: DataFrame) -> DataFrame:
    dated = pairs.select(
        F.col("user").alias("id"), F.col("index").alias("item"), F.unix_date("day").alias("day")
    )
    indexed = dated.join(data.users.table.withColumnRenamed("index", "user"), "id", "inner")
    return model.scores_on_days(indexed).selectExpr("id as user", "item as index", "prediction")
