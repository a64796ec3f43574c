"""Completes a model whose users' embeddings follow from their histories."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import RDD

from recsys_spark.dataset.histories import NOT_FOR_TRAINING, rated_users
from recsys_spark.engine.arrow import Batches
from recsys_spark.models.embedders import Embedder, embedded
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.base import Summary


def users_by(embed: Embedder, data: Encoded, schema: str) -> Batches:
    """Returns every rated user's embedding. Nothing is computed unless the table is used."""
    histories = rated_users(data.histories).drop(*NOT_FOR_TRAINING)
    return Batches.of(histories).map(partial(embedded, embed), schema)


def sparse_model(
    items: RDD[pa.RecordBatch], embed: Embedder, data: Encoded, summary: Summary
) -> SparseModel:
    sides = users_by(embed, data, EMBEDDINGS), Batches(items, (), EMBEDDINGS)
    return SparseModel.of_batches(data.histories.sparkSession, *sides, summary)
