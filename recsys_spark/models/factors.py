"""Factor models: dense embeddings, saved in the format of pyspark.ml's ALSModel, and scored."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from recsys_spark.engine import arrow
from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark.resources import task_threads
from recsys_spark.engine.storage import local_tables, parquet
from recsys_spark.errors import Damaged
from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.models.base import ITEMS_ONLY, Scorer, Summary

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

    from recsys_spark.engine.storage.location import Location
    from recsys_spark.kernels.item_filter import ItemFilter
    from recsys_spark.kernels.lists import Lists, Seen

EMBEDDINGS = "index int, features array<float>"
OF_A_RUN = "ALS_recsys_spark"  # the uid of a saved model whose ids are indices

_STORED = "id int, features array<float>"
_LARGEST_FACTOR = 1e9


@dataclass(frozen=True)
class FactorModel:
    user_embeddings: DataFrame
    item_embeddings: DataFrame
    summary: Summary
    # The same users and items as Arrow batches, if they are at hand, to be saved without the JVM.
    batches: tuple[Batches, Batches] | None = field(default=None, kw_only=True)
    folder: Location | None = field(default=None, kw_only=True)  # where it was loaded from

    @classmethod
    def of_batches(
        cls, spark: SparkSession, users: Batches, items: Batches, summary: Summary
    ) -> FactorModel:
        return cls(users.frame(spark), items.frame(spark), summary, batches=(users, items))

    @property
    def width(self) -> int:
        return width_of(self.summary)

    def user_matrix(self, users: int) -> Floats:
        """Collects the embeddings of so many users, by index. The caller checks that they fit."""
        return self._matrix(self._collect(self.user_embeddings, "userFactors", 0, users - 1), users)

    def item_matrix(self, items: int) -> Floats:
        """As `user_matrix`."""
        return self._matrix(self.collect_items(0, items - 1), items)

    def _matrix(self, found: pa.RecordBatch | None, size: int) -> Floats:
        indices = found["index"].to_numpy() if found else np.empty(0)
        order = np.argsort(indices)
        if not (found and np.array_equal(indices[order], np.arange(size))):
            raise Damaged("The model does not have one vector for each index. Run train again.")
        return arrow.matrix_of(found["features"], self.width)[order]

    def collect_items(self, first: int, last: int) -> pa.RecordBatch | None:
        return self._collect(self.item_embeddings, "itemFactors", first, last)

    def _collect(self, side: DataFrame, name: str, first: int, last: int) -> pa.RecordBatch | None:
        if not (self.folder and (path := parquet.read_by_driver(self.folder / name))):
            return arrow.collect(side.where(F.col("index").between(first, last)))
        table = local_tables.read(path, (pc.field("id") >= first) & (pc.field("id") <= last))
        return pa.record_batch([each.combine_chunks() for each in table], ["index", "features"])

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
        save_vectors(
            self.batches[0] if self.batches else self.user_embeddings, folder / "userFactors"
        )
        self.save_items(folder)
        metadata = {
            "class": "org.apache.spark.ml.recommendation.ALSModel",
            "timestamp": int(time.time() * 1000),
            "sparkVersion": folder.spark.version,
            "uid": OF_A_RUN,
            "paramMap": {"userCol": "user", "itemCol": "item"},
            "defaultParamMap": {
                "predictionCol": "prediction",
                "coldStartStrategy": "nan",
                "blockSize": 4096,
            },
            "rank": self.width,
        }
        (folder / "metadata" / "part-00000").write_text(json.dumps(metadata) + "\n")

    def save_items(self, folder: Location) -> None:
        save_vectors(
            self.batches[1] if self.batches else self.item_embeddings, folder / "itemFactors"
        )

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> FactorModel:
        items = load_vectors(folder / "itemFactors")
        users = items.limit(0) if summary.get(ITEMS_ONLY) else load_vectors(folder / "userFactors")
        return cls(users, items, summary, folder=folder)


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


def table_of(spark: SparkSession, vectors: Floats | Doubles) -> Batches:
    """Returns the rows of a matrix that the driver holds as embeddings, with indices from 0."""
    features = arrow.rows_as_lists(vectors.astype(np.float32))
    batch = pa.record_batch(
        {"index": np.arange(len(vectors), dtype=np.int32), "features": features}
    )
    sent = spark.sparkContext.broadcast(batch)  # a task's own data may be only a few megabytes
    return Batches(spark.sparkContext.parallelize([0], 1).map(lambda _: sent.value), (), EMBEDDINGS)


def save_vectors(side: DataFrame | Batches, folder: Location) -> None:
    if isinstance(side, Batches):
        side = side.map(lambda batch: [batch.rename_columns(["id", "features"])], _STORED)
    else:
        side = side.withColumnRenamed("index", "id")
    parquet.write(side, folder)


def load_vectors(folder: Location) -> DataFrame:
    reader = folder.spark.read.schema(_STORED)
    return reader.parquet(str(folder)).withColumnRenamed("id", "index")


class DotProductScorer:
    """The `Scorer` of dense embeddings. `rank` is their whole length, with any biases."""

    def __init__(self, rank: int, items: pa.RecordBatch) -> None:
        from recsys_spark.kernels import top_k  # the driver need not pay for importing numba

        self._rank = rank
        self._items = top_k.ItemVectors(items["index"].to_numpy(), self._vectors(items["features"]))
        self._kernels = top_k

    def top_k(self, embeddings: pa.Array, seen: Seen, k: int, only: ItemFilter) -> Lists:
        return self._kernels.top_k(
            self._vectors(embeddings), self._items, seen, k, task_threads(), only
        )

    def predict(self, embeddings: pa.Array, wanted: Seen) -> Floats:
        return self._kernels.scores_of(self._vectors(embeddings), self._items, wanted)

    def _vectors(self, embeddings: pa.Array) -> Floats:
        vectors = arrow.matrix_of(embeddings, self._rank)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("The model holds NaN or infinity. Train it again.")
        return vectors
