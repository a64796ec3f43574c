"""Factor models: dense embeddings, saved in the format of pyspark.ml's ALSModel, and scored."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.models.base import Scorer, Summary
from recsys_spark.spark import arrow
from recsys_spark.spark.resources import task_threads

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.storage.location import Location

EMBEDDINGS = "index int, features array<float>"

_LARGEST_FACTOR = 1e9


@dataclass(frozen=True)
class FactorModel:
    user_embeddings: DataFrame
    item_embeddings: DataFrame
    summary: Summary

    @property
    def width(self) -> int:
        return width_of(self.summary)

    def item_bytes(self, items: int) -> Longs:
        return np.full(items, 4 * self.width)

    def pool_users(self, members: Column) -> Column:
        """Averages the members' embeddings."""
        total = F.reduce(
            members,
            F.array_repeat(F.lit(0.0), self.width),
            lambda so_far, member: F.zip_with(so_far, member, lambda a, b: a + b),
        )
        return F.transform(total, lambda part: (part / F.size(members)).cast("float"))

    @property
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        return partial(DotProductScorer, self.width)

    def save(self, folder: Location) -> None:
        save_vectors(self.user_embeddings, folder / "userFactors")
        save_vectors(self.item_embeddings, folder / "itemFactors")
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
            "rank": self.width,
        }
        (folder / "metadata" / "part-00000").write_text(json.dumps(metadata) + "\n")

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> FactorModel:
        return cls(
            load_vectors(folder / "userFactors"), load_vectors(folder / "itemFactors"), summary
        )


def width_of(summary: Summary) -> int:
    """Returns the length of a saved embedding: the rank, plus two if the model has biases."""
    return summary["rank"] + 2 * summary.get("biases", False)


def is_sound(summary: Summary) -> Column:
    """Tests that `features` has the right length and only finite values of a plausible size.

    Spark sorts NaN above every number, so the upper bound rejects it too.
    """
    within = (F.array_min("features") > -_LARGEST_FACTOR) & (
        F.array_max("features") < _LARGEST_FACTOR
    )
    return within & (F.size("features") == width_of(summary))


def directions_of(rank: int, width: int, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Normalises item embeddings to unit length without their biases, for cosine similarity.

    Columns: index, features, and items, a packed history that holds only the item itself.
    """
    factors = arrow.matrix_of(batch["features"], width)[:, :rank].astype(np.float64)
    lengths = np.linalg.norm(factors, axis=1, keepdims=True)
    units = arrow.rows_as_lists((factors / np.where(lengths, lengths, 1)).astype(np.float32))
    itself = arrow.cells_of(np.arange(len(batch) + 1), batch["index"].to_numpy())
    return [pa.record_batch({"index": batch["index"], "features": units, "items": itself})]


def save_vectors(side: DataFrame, folder: Location) -> None:
    writer = side.withColumnRenamed("index", "id").write.mode("overwrite")
    # Floats that never repeat gain nothing from a dictionary or compression.
    writer.option("parquet.enable.dictionary", "false").parquet(str(folder), compression="none")


def load_vectors(folder: Location) -> DataFrame:
    reader = folder.spark.read.schema("id int, features array<float>")
    return reader.parquet(str(folder)).withColumnRenamed("id", "index")


class DotProductScorer:
    """The `Scorer` of dense embeddings. `rank` is their whole length, with any biases."""

    def __init__(self, rank: int, items: pa.RecordBatch) -> None:
        from recsys_spark.kernels import top_k  # the driver need not pay for importing numba

        self._rank = rank
        self._items = top_k.ItemVectors(items["index"].to_numpy(), self._vectors(items["features"]))
        self._top_k = top_k.top_k

    def top_k(self, embeddings: pa.Array, seen: Seen, k: int) -> Lists:
        return self._top_k(self._vectors(embeddings), self._items, seen, k, task_threads())

    def predict(self, embeddings: pa.Array, wanted: Seen) -> Floats:
        users = np.repeat(np.arange(len(embeddings)), np.diff(wanted.indptr))
        positions = self._items.positions.take(wanted.items, mode="clip")
        items = self._items.vectors.take(positions, axis=0, mode="clip")[:, : self._rank]
        scores = np.einsum("ij,ij->i", self._vectors(embeddings)[users], items)
        return np.where(positions < len(self._items.indices), scores, np.float32("nan"))

    def _vectors(self, embeddings: pa.Array) -> Floats:
        vectors = arrow.matrix_of(embeddings, self._rank)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("The model holds NaN or infinity. Train it again.")
        return vectors
