"""Trains `lstm` on a sample of the users, and has the executors embed all of them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.histories import rated_users
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.cache import Cache
from recsys_spark.errors import TooLarge
from recsys_spark.kernels.lists import Seen, of_users
from recsys_spark.models import factors
from recsys_spark.models.factors import EMBEDDINGS, FactorModel
from recsys_spark.models.lstm import encoder, fitting
from recsys_spark.models.lstm.encoder import Weights

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import Workspace
    from recsys_spark.models.lstm.spec import Lstm

NETWORK = "network.npz"  # plain arrays, under the names of `Weights`, but for the items'


@dataclass(frozen=True)
class _Trained(FactorModel):
    weights: Weights = field(kw_only=True)

    def save_items(self, folder: Location) -> None:
        super().save_items(folder)
        arrays = {name: each for name, each in self.weights._asdict().items() if name != "items"}
        np.savez(content := io.BytesIO(), **arrays)
        (folder / NETWORK).write_bytes(content.getvalue())


@contextmanager
def fit(data: Encoded, workspace: Workspace, spec: Lstm) -> Iterator[FactorModel]:
    if 4 * spec.width * data.items.size > workspace.budget.broadcast_bytes:
        raise TooLarge(spec.name)
    spark, histories = data.histories.sparkSession, rated_users(data.histories)
    sample = _sample(histories, data, spec)
    weights, losses, ndcg = fitting.fit(sample, data.items.size, spec, workspace.progress)
    settings = spec.model_dump(include={"width", "dropout", "latest_items"})
    results = {"losses": losses, "held_out_ndcg": ndcg, "training_users": len(sample.indptr) - 1}
    summary = spec.summary(rank=spec.width, epochs=len(losses), **settings, **results)
    with closing(Cache(spark.sparkContext)) as cache:
        how = cache.broadcast(weights), data.neutral, spec.latest_items
        users = arrow.Batches.of(histories.select("index", "items", "ratings"))
        sides = (
            users.map(partial(encoder.embeddings, *how), EMBEDDINGS),
            factors.table_of(spark, weights.items),
        )
        frames = (side.frame(spark) for side in sides)
        yield _Trained(next(frames), next(frames), summary, batches=sides, weights=weights)


def _sample(histories: DataFrame, data: Encoded, spec: Lstm) -> Seen:
    """The sequences of about `training_users` users, in the order of a hash of their ids."""
    users = histories.select(F.xxhash64("user", F.lit(spec.seed)).alias("key"), "items", "ratings")
    users = users.where(F.pmod("key", F.lit(data.users.size)) < spec.training_users)
    # One more than the network reads, since the last is only a target.
    read = partial(encoder.keyed_sequences, data.neutral, spec.latest_items + 1)
    keys, parts = zip(*arrow.batches_of(users).map(read).collect(), strict=True)
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    every = Seen(np.append(0, np.cumsum(lengths)), np.concatenate([part.items for part in parts]))
    return of_users(every, np.argsort(np.concatenate(keys), kind="stable"))
