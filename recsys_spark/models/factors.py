"""A vector for each user and item, saved as pyspark.ml's ALSModel saves one."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_spark import arrow
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.models.base import Ranker
from recsys_spark.models.defaults import Given, Settings, by_rule, worth_probing
from recsys_spark.resources import task_threads

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.config import schema
    from recsys_spark.encoding.stage import Encoded
    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.runs.storage import Location

FEATURES = "index int, features array<float>"


@dataclass(frozen=True)
class FactorModel:
    user_features: DataFrame
    item_features: DataFrame
    summary: dict[str, Any]

    def item_bytes(self, items: int) -> Longs:
        return np.full(items, 4 * self.summary["rank"])

    @property
    def make_ranker(self) -> Callable[[Any], Ranker]:
        return partial(DotProductRanker, self.summary["rank"])

    def save(self, folder: Location) -> None:
        for name, side in (
            ("userFactors", self.user_features),
            ("itemFactors", self.item_features),
        ):
            writer = side.withColumnRenamed("index", "id").write.mode("overwrite")
            # Floats that never repeat gain nothing from a dictionary or compression.
            writer.option("parquet.enable.dictionary", "false").parquet(
                str(folder / name), compression="none"
            )
        metadata = {
            "class": "org.apache.spark.ml.recommendation.ALSModel",
            "timestamp": int(time.time() * 1000),
            "sparkVersion": folder.spark.version,
            "uid": "ALS_recsys_spark",
            "paramMap": {"userCol": "user", "itemCol": "item"},
            "defaultParamMap": {
                "predictionCol": "prediction",
                "coldStartStrategy": "nan",
                "blockSize": 4096,
            },
            "rank": self.summary["rank"],
        }
        (folder / "metadata" / "part-00000").write_text(json.dumps(metadata) + "\n")

    @classmethod
    def load(cls, folder: Location, summary: dict[str, Any]) -> FactorModel:
        def read(name: str) -> DataFrame:
            reader = folder.spark.read.schema("id int, features array<float>")
            return reader.parquet(str(folder / name)).withColumnRenamed("id", "index")

        return cls(read("userFactors"), read("itemFactors"), summary)


def settings_for(config: schema.Model, data: Encoded) -> tuple[Settings, dict[str, Any]]:
    """The config's settings with the rest chosen from the data, and a summary's first entries."""
    shape, given = data.shape(), Given(config.rank, config.alpha, config.regularization)
    settings = by_rule(shape, config.implicit, given)
    if worth_probing(shape, config.implicit, given):
        from recsys_spark.matrix import Method  # only now does the driver need numba

        method = Method(config.implicit, config.regularization_scaling == "count", config.seed)
        settings = method.choose(data.matrix(config.implicit), given)
    summary = {"name": config.name, "feedback": config.feedback, **settings._asdict()}
    return settings, summary | {"chosen": given.unset(config.implicit)}


class DotProductRanker:
    def __init__(self, rank: int, items: Any) -> None:
        from recsys_spark.kernels import top_k  # the driver need not pay for importing numba

        self._rank = rank
        self._items = top_k.ItemVectors(items["index"].to_numpy(), self._vectors(items["features"]))
        self._top_k = top_k.top_k

    def best(self, features: Any, seen: Seen, k: int) -> Lists:
        return self._top_k(self._vectors(features), self._items, seen, k, task_threads())

    def predict(self, features: Any, wanted: Seen) -> Floats:
        users = np.repeat(np.arange(len(features)), np.diff(wanted.starts))
        positions = self._items.positions.take(wanted.items, mode="clip")
        items = self._items.vectors.take(positions, axis=0, mode="clip")[:, : self._rank]
        scores = np.einsum("ij,ij->i", self._vectors(features)[users], items)
        return np.where(positions < len(self._items.indices), scores, np.float32("nan"))

    def _vectors(self, features: Any) -> Any:
        vectors = arrow.matrix_of(features, self._rank)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("The model holds NaN or infinity. Train it again.")
        return vectors
