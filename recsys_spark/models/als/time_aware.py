"""A factor model whose biases and user factors vary with time. `kernels.biases` has the layout.

It is saved as a static model as of the run's date, which is all that recommending needs. The
subfolder `time/` holds the parameters for scoring any other day.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import as_rows, unpack
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.models.base import Summary
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, load_vectors, save_vectors

_DAYS = "user int, day int, bias float"
_DAY_RIDGE = 5  # regularises the bias of one user on one day


@dataclass(frozen=True)
class Drift:
    """The time-dependent parameters. `users` and `items` have the columns index and features."""

    users: Table
    items: Table
    days: Table  # columns: user, day, bias; absorbs one-day effects, such as a user's mood
    biases: Biases


@dataclass(frozen=True)
class TimeAwareModel(FactorModel):
    """A time-aware model: embeddings as of the run's date, and `drift` for other days."""

    drift: Drift

    def save(self, folder: Location) -> None:
        super().save(folder)
        save_vectors(self.drift.users, folder / "time/users")
        save_vectors(self.drift.items, folder / "time/items")
        self.drift.days.save(folder / "time/days")

    @classmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> TimeAwareModel:
        model, timeline = FactorModel.load(engine, folder, summary), Timeline(*summary["timeline"])
        biases = Biases(summary["rank"], summary["bias_regularization"], timeline)
        users, items = (load_vectors(engine, folder / "time" / name) for name in ("users", "items"))
        drift = Drift(users, items, engine.read(folder / "time/days", _DAYS), biases)
        return cls(model.user_embeddings, model.item_embeddings, summary, drift, folder=folder)

    def scores_on_days(self, pairs: Table) -> Table:
        """As `base.ScoresByDay` describes."""
        drift = self.drift
        scored = _trend(drift.biases, drift.users, drift.items, pairs)
        scored = scored.join(drift.days, ["user", "day"], "left")
        return scored.map(_plus_bias, scored.drop("bias").schema)


def fit_timeline(data: Dataset) -> Timeline:
    """Returns the mean and the standard deviation of the ratings' days."""
    batches = data.histories.select("days").partitions()
    count, total, squares = batches.map(partial(_moments, data.last_day)).reduce(add, np.zeros(3))
    mean = total / count
    return Timeline(float(data.last_day + mean), math.sqrt(max(squares / count - mean**2, 0)))


def as_of_the_date(trained: FactorModel, biases: Biases, data: Dataset) -> FactorModel:
    """Solves the per-day user biases from the residuals, and returns the model as of the run."""
    users, items = trained.user_embeddings, trained.item_embeddings
    scored = _trend(biases, users, items, as_rows(data.histories))
    days = scored.drop("item").group_by("user", "ratings").map(_day_biases, _DAYS)
    today = days.where("day", data.last_day, data.last_day).select("bias", index="user")
    users_now = users.join(today, "index", "left")
    return TimeAwareModel(
        users_now.map(partial(_on_day, biases, data.last_day, True), EMBEDDINGS),
        items.map(partial(_on_day, biases, data.last_day, False), EMBEDDINGS),
        trained.summary,
        Drift(users, items, days, biases),
    )


def _moments(origin: int, users: pa.RecordBatch) -> Doubles:
    days = (unpack(users, "days")[1] - origin).astype(np.float64)
    return np.array([len(days), days.sum(), days @ days])


def _day_biases(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    rows = arrow.explode(users, "ratings")
    errors = pc.subtract(rows["rating"], rows["prediction"])
    by_day = (
        pa.table(rows).append_column("error", errors).group_by(["user", "day"], use_threads=False)
    )
    sums = arrow.one_batch(by_day.aggregate([("error", "sum"), ("error", "count")]))
    bias = sums["error_sum"].to_numpy() / (sums["error_count"].to_numpy() + _DAY_RIDGE)
    return [sums.select(["user", "day"]).append_column("bias", pa.array(bias.astype(np.float32)))]


def _plus_bias(pairs: pa.RecordBatch) -> list[pa.RecordBatch]:
    whole = pc.add(pairs["prediction"], pairs["bias"].fill_null(0))
    return [arrow.with_columns(pairs.drop_columns("bias"), prediction=whole)]


def _trend(biases: Biases, users: Table, items: Table, pairs: Table) -> Table:
    """Adds `prediction` to `pairs`, without the per-day biases."""
    met = pairs.join(users.select(user="index", x="features"), "user")
    met = met.join(items.select(item="index", y="features"), "item")
    return met.map(
        partial(_score, biases), pairs.schema.append(pa.field("prediction", pa.float32()))
    )


def _score(biases: Biases, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    users = arrow.to_matrix(batch["x"], 2 * biases.rank + 5)
    items = arrow.to_matrix(batch["y"], biases.rank + 3)
    scores = np.einsum("ij,ij->i", biases.users_on(users, batch["day"].to_numpy()), items)
    return [batch.drop_columns(["x", "y"]).append_column("prediction", pa.array(scores))]


def _on_day(
    biases: Biases, day: int, of_users: bool, batch: pa.RecordBatch
) -> list[pa.RecordBatch]:
    k, days = biases.rank, np.full(len(batch), day)
    if of_users:
        vectors = biases.users_on(arrow.to_matrix(batch["features"], 2 * k + 5), days)[:, : k + 2]
        vectors[:, k] += batch["bias"].fill_null(0).to_numpy()
    else:
        vectors = biases.items_on(arrow.to_matrix(batch["features"], k + 3), days)
    return [pa.record_batch({"index": batch["index"], "features": arrow.rows_as_lists(vectors)})]
