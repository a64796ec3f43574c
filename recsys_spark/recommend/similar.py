"""Finds each item's nearest items, by running top-K with items in the role of users."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Recommend
from recsys_spark.dataset.histories import EVERY_EVENT
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.kernels.sparse_rows import Formula
from recsys_spark.models import sparse
from recsys_spark.models.base import Model
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, directions_of, width_of
from recsys_spark.models.registry import kind_of
from recsys_spark.models.sparse import SparseModel
from recsys_spark.recommend.item_shard import ListOptions
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stage import ranked
from recsys_spark.recommend.users import as_code


@contextmanager
def similar_items(
    data: Encoded, model: Model, config: Recommend, budget: Budget, side_tables: SideTables
) -> Iterator[arrow.Batches]:
    """Yields a list of similar eligible items for every rated item.

    The schema is `decoding.SCHEMA`, with the item's id in `user`. Valid until the context ends.
    """
    assert config.similar_items
    scoring, as_users = (
        _by_cosine(model) if isinstance(model, FactorModel) else _by_links(model, data)
    )
    queries = data.items.table.join(as_users, "index", "inner").select(
        F.col("id").alias("user"),
        "features",
        "items",
        F.lit(b"").alias("also_seen"),
        as_code(ListSource.SIMILAR).alias("source"),
    )
    plain = Recommend.model_validate({"min_item_ratings": config.min_item_ratings, "sink_after": 0})
    with item_shards(data, scoring, plain, budget, side_tables) as sent:
        yield ranked(
            arrow.Batches.of(queries),
            sent,
            ListOptions(config.similar_items, EVERY_EVENT, fill=False),
        )


def _by_cosine(model: FactorModel) -> tuple[Model, DataFrame]:
    """Returns a model to score with, and each item as its user: index, features and items."""
    work = partial(directions_of, model.summary["rank"], width_of(model.summary))
    directions = arrow.map_batches(model.item_embeddings, work, f"{EMBEDDINGS}, items binary")
    summary = model.summary | {"biases": False}
    return FactorModel(directions, directions.drop("items"), summary), directions


def _by_links(model: Model, data: Encoded) -> tuple[Model, DataFrame]:
    """As `_by_cosine`. A model that keeps no links between items has each item's ratings."""
    assert isinstance(model, SparseModel)
    schema = f"{sparse.EMBEDDINGS}, items binary"
    as_users = arrow.map_batches(data.items.table.select("index"), sparse.each_alone, schema)
    if kind_of(model.summary).embedder(model.summary, data):
        return replace(model, formula=Formula.SUM), as_users
    raters = as_users.drop("features").join(model.item_embeddings, "index", "left")
    return replace(model, formula=Formula.COSINE), raters
