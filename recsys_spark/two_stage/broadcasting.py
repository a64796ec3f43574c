"""Sends the sources' items and the item features to the tasks, each in a broadcast of its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame

from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.errors import TooLarge
from recsys_spark.models import embedders
from recsys_spark.models.base import Model
from recsys_spark.models.factors import width_of
from recsys_spark.models.registry import kind_of
from recsys_spark.recommend.sharding import co_rated, shard_ranges, with_column
from recsys_spark.two_stage.features import Context
from recsys_spark.two_stage.retrieval import Source

T = TypeVar("T")


class Ensemble(NamedTuple):
    """Trained models, and the features of the items that they were trained on."""

    main: Model
    sources: dict[str, Model]  # by label. The main model's is its name, if it is among them.
    item_features: pa.RecordBatch


def check_fits(models: dict[str, Model], data: Encoded, budget: Budget) -> None:
    """A user's candidates are ranked together, so no model's items can be cut into shards."""
    for label, model in models.items():
        if len(shard_ranges(data, model, 1, budget)) > 1:
            raise TooLarge(label)


class Sent(NamedTuple):
    sources: dict[str, Broadcast[Source]]
    context: Broadcast[Context]
    joined: list[DataFrame]  # the embeddings that don't follow from a history, each with `index`

    def with_embeddings(self, users: DataFrame) -> DataFrame:
        for embeddings in self.joined:
            users = users.join(embeddings, "index", "left")
        return users


@contextmanager
def broadcast(
    ensemble: Ensemble, data: Encoded, eligible: pa.Array, list_name: str = ""
) -> Iterator[Sent]:
    """`eligible` has the indices of the items that may be candidates, in ascending order.

    `list_name` keeps the joined columns of several lists apart.
    """
    with ExitStack() as cleanup:

        def send(value: T) -> Broadcast[T]:
            sent = data.histories.sparkSession.sparkContext.broadcast(value)
            cleanup.callback(sent.destroy)
            return sent

        sources: dict[str, Broadcast[Source]] = {}
        joined: list[DataFrame] = []
        for label, model in ensemble.sources.items():
            embed = kind_of(model.summary).embedder(model.summary, data)
            width = 0
            if model is ensemble.main:
                embed = partial(embedders.column, "features")
                width = width_of(model.summary) if kind_of(model.summary).has_factors else 0
            elif not embed:
                embed = partial(embedders.column, name := f"features_{list_name}_{len(joined)}")
                joined.append(model.user_embeddings.toDF("index", name))
            found = model.collect_items(0, data.items.size - 1)
            items = with_column(pa.record_batch({"index": eligible}), found, "features")
            sources[label] = send(Source(items, model.make_scorer, embed, width))
        of_run = data.neutral, data.last_day, data.behaviours if data.target else ()
        context = Context(ensemble.item_features, co_rated(data, ensemble.main), *of_run)
        yield Sent(sources, send(context), joined)
