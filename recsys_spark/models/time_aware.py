"""A factor model whose biases and tastes vary with time. `kernels.biases` has its vectors.

It is saved as it stands on the run's date, which is all that lists need, and `time/` beside that
holds what scores any other day.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.encoding.histories import as_rows
from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.models.factors import FEATURES, FactorModel, load_vectors, save_vectors
from recsys_spark.spark import arrow

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.encoding.stage import Encoded
    from recsys_spark.io.storage import Location

_DAY_RIDGE = 5  # on the bias of one user on one day


@dataclass(frozen=True)
class Drift:
    users: DataFrame
    items: DataFrame
    days: DataFrame  # user, day, bias: a mood, or a guest on the account
    biases: Biases

    def scores(self, pairs: DataFrame) -> DataFrame:
        """Adds `prediction` to the indices `user` and `item`, and `day`. Drops unknown ones."""
        scored = _trend(self.biases, self.users, self.items, pairs)
        scored = scored.join(self.days, ["user", "day"], "left")
        whole = F.col("prediction") + F.coalesce("bias", F.lit(0).cast("float"))
        return scored.withColumn("prediction", whole).drop("bias")


@dataclass(frozen=True)
class DriftingModel(FactorModel):
    drift: Drift

    def save(self, folder: Location) -> None:
        super().save(folder)
        save_vectors(self.drift.users, folder / "time/users")
        save_vectors(self.drift.items, folder / "time/items")
        self.drift.days.write.parquet(str(folder / "time/days"))


def load(folder: Location, summary: dict[str, Any]) -> FactorModel:
    """Any model that `als` saved."""
    model = FactorModel.load(folder, summary)
    if "timeline" not in summary:
        return model
    biases = Biases(summary["rank"], summary["bias_regularization"], Timeline(*summary["timeline"]))
    users, items = (load_vectors(folder / "time" / name) for name in ("users", "items"))
    drift = Drift(users, items, folder.spark.read.parquet(str(folder / "time/days")), biases)
    return DriftingModel(model.user_embeddings, model.item_embeddings, summary, drift)


def timeline_of(data: Encoded) -> Timeline:
    return Timeline(*as_rows(data.histories).agg(F.avg("day"), F.stddev_pop("day")).collect()[0])


@contextmanager
def as_of_the_date(trained: FactorModel, biases: Biases, data: Encoded) -> Iterator[FactorModel]:
    """Each day's bias is solved last, given all else."""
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
    users_now, items_now = map(partial(arrow.map_batches, schema=FEATURES), now, works)
    try:
        yield DriftingModel(
            users_now, items_now, trained.summary, Drift(users, items, days, biases)
        )
    finally:
        days.unpersist()


def _trend(biases: Biases, users: DataFrame, items: DataFrame, pairs: DataFrame) -> DataFrame:
    met = pairs.join(users.toDF("user", "x"), "user").join(items.toDF("item", "y"), "item")
    fields = [f"{field.name} {field.dataType.simpleString()}" for field in pairs.schema]
    schema = ", ".join([*fields, "prediction float"])
    return arrow.map_batches(met.select(*pairs.columns, "x", "y"), partial(_score, biases), schema)


def _score(biases: Biases, batch: Any) -> list[Any]:
    users = arrow.matrix_of(batch["x"], 2 * biases.rank + 5)
    items = arrow.matrix_of(batch["y"], biases.rank + 3)
    scores = np.einsum("ij,ij->i", biases.users_on(users, batch["day"].to_numpy()), items)
    return [batch.drop_columns(["x", "y"]).append_column("prediction", pa.array(scores))]


def _on_day(biases: Biases, day: int, of_users: bool, batch: Any) -> list[Any]:
    k, days = biases.rank, np.full(len(batch), day)
    if of_users:
        vectors = biases.users_on(arrow.matrix_of(batch["features"], 2 * k + 5), days)[:, : k + 2]
        vectors[:, k] += batch["bias"].to_numpy()
    else:
        vectors = biases.items_on(arrow.matrix_of(batch["features"], k + 3), days)
    return [pa.record_batch({"index": batch["index"], "features": arrow.rows_as_lists(vectors)})]
