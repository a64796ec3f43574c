"""Finds each item's nearest items by cosine, by running top-K with items in the role of users."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pyspark.sql import functions as F

from recsys_spark.config.schema import Recommend
from recsys_spark.encoding.histories import EVERY_EVENT
from recsys_spark.encoding.stage import Encoded
from recsys_spark.models.base import Model
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, directions_of, width_of
from recsys_spark.recommend.item_shard import ListOptions
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stage import ranked
from recsys_spark.recommend.users import as_code
from recsys_spark.spark import arrow
from recsys_spark.spark.resources import Budget


@contextmanager
def similar_items(
    data: Encoded, model: Model, config: Recommend, budget: Budget, side_tables: SideTables
) -> Iterator[arrow.Batches]:
    """Yields a list of similar eligible items for every rated item.

    The schema is `decoding.SCHEMA`, with the item's id in `user`. Valid until the context ends.
    """
    assert config.similar_items
    rank = model.summary["rank"]
    work = partial(directions_of, rank, width_of(model.summary))
    directions = arrow.map_batches(model.item_embeddings, work, f"{EMBEDDINGS}, items binary")
    by_cosine = FactorModel(directions, directions.drop("items"), model.summary | {"biases": False})
    queries = data.items.table.join(directions, "index", "inner").select(
        F.col("id").alias("user"),
        "features",
        "items",
        F.lit(b"").alias("also_seen"),
        as_code(ListSource.SIMILAR).alias("source"),
    )
    plain = Recommend(min_item_ratings=config.min_item_ratings)
    with item_shards(data, by_cosine, plain, budget, side_tables) as sent:
        yield ranked(
            arrow.Batches.of(queries),
            sent,
            ListOptions(config.similar_items, EVERY_EVENT, fill=False),
        )
