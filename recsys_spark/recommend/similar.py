"""Finds each item's nearest items, by running top-K with items in the role of users."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import EVERY_EVENT
from recsys_spark.engine.base import Cache, Table
from recsys_spark.kernels.sparse_rows import Formula
from recsys_spark.models import sparse
from recsys_spark.models.base import Model
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, embedding_width, unit_vectors
from recsys_spark.models.registry import spec_class
from recsys_spark.models.sparse import SparseModel
from recsys_spark.recommend.item_shard import ListOptions
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stage import ranked


def similar_items(
    data: Dataset, model: Model, config: Recommend, side_tables: SideTables, cache: Cache
) -> Table:
    """Returns a list of similar eligible items for every rated item.

    The schema is `decoding.SCHEMA`, with the item's id in `user`.
    """
    assert config.similar_items
    scoring, as_users = (
        _by_cosine(model) if isinstance(model, FactorModel) else _by_links(model, data)
    )
    queries = data.items.table.join(as_users, "index").select("features", "items", user="id")
    added = {"also_seen": pa.scalar(b""), "source": pa.scalar(int(ListSource.SIMILAR), pa.int8())}
    queries = queries.with_constants(**added)
    plain = Recommend.model_validate({"min_item_ratings": config.min_item_ratings, "sink_after": 0})
    shards = item_shards(data, scoring, plain, side_tables, cache)
    return ranked(queries, shards, ListOptions(config.similar_items, EVERY_EVENT, fill=False))


def _by_cosine(model: FactorModel) -> tuple[Model, Table]:
    """Returns a model to score with, and each item as its user: index, features and items."""
    work = partial(unit_vectors, model.summary["rank"], embedding_width(model.summary))
    directions = model.item_embeddings.map(work, f"{EMBEDDINGS}, items binary")
    summary = model.summary | {"biases": False}
    return FactorModel(directions, directions.drop("items"), summary), directions


def _by_links(model: Model, data: Dataset) -> tuple[Model, Table]:
    """As `_by_cosine`. A model that keeps no links between items has each item's ratings."""
    assert isinstance(model, SparseModel)
    schema = f"{sparse.EMBEDDINGS}, items binary"
    as_users = data.items.table.select("index").map(sparse.each_alone, schema)
    if spec_class(model.summary).embedder(model.summary, data):
        return replace(model, formula=Formula.SUM), as_users
    raters = as_users.drop("features").join(model.item_embeddings, "index", "left")
    return replace(model, formula=Formula.COSINE), raters
