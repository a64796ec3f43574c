"""A factor model whose biases and user factors vary with time. `kernels.biases` has the layout.

It is saved as a static model as of the run's date, which is all that recommending needs. The
subfolder `time/` holds the parameters for scoring any other day.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.dataset.histories import as_rows
from recsys_spark.engine import arrow
from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, load_vectors, save_vectors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import Summary

_DAY_RIDGE = 5  # regularises the bias of one user on one day


@dataclass(frozen=True)
class Drift:
    """The time-dependent parameters. `users` and `items` have the columns index and features."""

    users: DataFrame
    items: DataFrame
    days: DataFrame  # columns: user, day, bias; absorbs one-day effects, such as a user's mood
    biases: Biases


@dataclass(frozen=True)
class TimeAwareModel(FactorModel):
    """A time-aware model: embeddings as of the run's date, and `drift` for other days."""

    drift: Drift

    def save(self, folder: Location) -> None:
        super().save(folder)
        save_vectors(self.drift.users, folder / "time/users")
        save_vectors(self.drift.items, folder / "time/items")
        self.drift.days.write.parquet(str(folder / "time/days"))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> TimeAwareModel:
        model, timeline = FactorModel.load(folder, summary), Timeline(*summary["timeline"])
        biases = Biases(summary["rank"], summary["bias_regularization"], timeline)
        users, items = (load_vectors(folder / "time" / name) for name in ("users", "items"))
        drift = Drift(users, items, folder.spark.read.parquet(str(folder / "time/days")), biases)
        return cls(model.user_embeddings, model.item_embeddings, summary, drift, folder=folder)

    def scores_on_days(self, pairs: DataFrame) -> DataFrame:
        """As `base.ScoresByDay` describes."""
        drift = self.drift
        scored = _trend(drift.biases, drift.users, drift.items, pairs)
        scored = scored.join(drift.days, ["user", "day"], "left")
        whole = F.col("prediction") + F.coalesce("bias", F.lit(0).cast("float"))
        return scored.withColumn("prediction", whole).drop("bias")


def timeline_of(data: Encoded) -> Timeline:
    return Timeline(*as_rows(data.histories).agg(F.avg("day"), F.stddev_pop("day")).collect()[0])


@contextmanager
def as_of_the_date(trained: FactorModel, biases: Biases, data: Encoded) -> Iterator[FactorModel]:
    """Solves the per-day user biases from the residuals, and yields the model at the run's date."""
    users, items = trained.user_embeddings, trained.item_embeddings
    scored = _trend(biases, users, items, as_rows(data.histories))
    shrunk = F.sum(F.col("rating") - F.col("prediction")) / (F.count("*") + _DAY_RIDGE)
    days = scored.groupBy("user", "day").agg(shrunk.cast("float").alias("bias")).persist()
    today = days.where(F.col("day") == data.last_day).selectExpr("user as index", "bias")
    now = (
        users.join(today, "index", "left").fillna({"bias": 0}),
        items.withColumn("bias", F.lit(0).cast("float")),
    )
    works = (partial(_on_day, biases, data.last_day, of_users) for of_users in (True, False))
    users_now, items_now = map(partial(arrow.map_batches, schema=EMBEDDINGS), now, works)
    try:
        yield TimeAwareModel(
            users_now, items_now, trained.summary, Drift(users, items, days, biases)
        )
    finally:
        days.unpersist()


def _trend(biases: Biases, users: DataFrame, items: DataFrame, pairs: DataFrame) -> DataFrame:
    """Adds `prediction` to `pairs`, without the per-day biases."""
    met = pairs.join(users.toDF("user", "x"), "user").join(items.toDF("item", "y"), "item")
    fields = [f"{field.name} {field.dataType.simpleString()}" for field in pairs.schema]
    schema = ", ".join([*fields, "prediction float"])
    return arrow.map_batches(met.select(*pairs.columns, "x", "y"), partial(_score, biases), schema)


def _score(biases: Biases, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    users = arrow.matrix_of(batch["x"], 2 * biases.rank + 5)
    items = arrow.matrix_of(batch["y"], biases.rank + 3)
    scores = np.einsum("ij,ij->i", biases.users_on(users, batch["day"].to_numpy()), items)
    return [batch.drop_columns(["x", "y"]).append_column("prediction", pa.array(scores))]


def _on_day(
    biases: Biases, day: int, of_users: bool, batch: pa.RecordBatch
) -> list[pa.RecordBatch]:
    k, days = biases.rank, np.full(len(batch), day)
    if of_users:
        vectors = biases.users_on(arrow.matrix_of(batch["features"], 2 * k + 5), days)[:, : k + 2]
        vectors[:, k] += batch["bias"].to_numpy()
    else:
        vectors = biases.items_on(arrow.matrix_of(batch["features"], k + 3), days)
    return [pa.record_batch({"index": batch["index"], "features": arrow.rows_as_lists(vectors)})]
