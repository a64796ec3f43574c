"""Factor models: dense embeddings, saved in the format of pyspark.ml's ALSModel, and scored."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Shared, Table, no_rows
from recsys_spark.engine.storage.location import Location
from recsys_spark.engine.threads import task_threads
from recsys_spark.errors import Damaged
from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.kernels.item_filter import ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged
from recsys_spark.models.base import ITEMS_ONLY, Model, Scorer, Summary

EMBEDDINGS = "index int, features array<float>"
OF_A_RUN = "ALS_recsys_spark"  # the uid of a saved model whose ids are indices

MOST_SEARCHED = 16_384  # the items that a candidate source compares with each user or item

_STORED = "id int, features array<float>"
_LARGEST_FACTOR = 1e9


@dataclass(frozen=True)
class FactorModel(Model):
    @classmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> FactorModel:
        items, users = load_vectors(engine, folder / "itemFactors"), no_rows(engine, EMBEDDINGS)
        if not summary.get(ITEMS_ONLY):
            users = load_vectors(engine, folder / "userFactors")
        return cls(users, items, summary, folder=folder)

    @property
    def width(self) -> int:
        return embedding_width(self.summary)

    def user_matrix(self, users: int) -> Floats:
        """Collects the embeddings of so many users, by index. The caller checks that they fit."""
        return self._matrix(self.user_embeddings.collect(), users)

    def item_matrix(self, items: int) -> Floats:
        """As `user_matrix`."""
        return self._matrix(self.item_embeddings.collect(), items)

    def _matrix(self, found: pa.RecordBatch, size: int) -> Floats:
        indices = found["index"].to_numpy()
        order = np.argsort(indices)
        if not np.array_equal(indices[order], np.arange(size)):
            raise Damaged("The model does not have one vector for each index. Run train again.")
        return arrow.to_matrix(found["features"], self.width)[order]

    def item_bytes(self, items: int) -> Longs:
        return np.full(items, 4 * self.width)

    @property
    def pool(self) -> Callable[[pa.Array], pa.Array]:
        return partial(_means, self.width)

    @property
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        return partial(DotProductScorer, self.width)

    @property
    def make_source_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        return partial(DotProductScorer, self.width, searched=MOST_SEARCHED)

    def save(self, folder: Location) -> None:
        save_vectors(self.user_embeddings, folder / "userFactors")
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
        save_vectors(self.item_embeddings, folder / "itemFactors")


def embedding_width(summary: Summary) -> int:
    """Returns the length of a saved embedding: the rank, plus two if the model has biases."""
    return summary["rank"] + 2 * summary.get("biases", False)


def count_sound(width: int, users: pa.RecordBatch) -> int:
    """Counts the `features` that have the right length, and only finite values of a sane size."""
    whole = users["features"].filter(arrow.list_lengths(users["features"]) == width)
    values = arrow.to_numpy(whole.flatten()).reshape(-1, width)
    return int((np.abs(values) < _LARGEST_FACTOR).all(axis=1).sum())


def _means(width: int, groups: pa.Array) -> pa.Array:
    members, indptr = arrow.to_matrix(groups.flatten(), width), arrow.list_indptr(groups)
    means = np.add.reduceat(members, indptr[:-1], dtype=np.float64) / np.diff(indptr)[:, None]
    return arrow.rows_as_lists(means.astype(np.float32))


def unit_vectors(rank: int, width: int, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Normalises item embeddings to unit length without their biases, for cosine similarity.

    Columns: index, features, and items, a packed history that holds only the item itself.
    """
    factors = arrow.to_matrix(batch["features"], width)[:, :rank].astype(np.float64)
    lengths = np.linalg.norm(factors, axis=1, keepdims=True)
    units = arrow.rows_as_lists((factors / np.where(lengths, lengths, 1)).astype(np.float32))
    itself = arrow.pack_cells(np.arange(len(batch) + 1), batch["index"].to_numpy())
    return [pa.record_batch({"index": batch["index"], "features": units, "items": itself})]


def scaled_vectors(
    scales: Shared[Doubles], width: int, items: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Multiplies each embedding by the scale at its index."""
    vectors = arrow.to_matrix(items["features"], width)
    scaled = (vectors * scales.value[items["index"].to_numpy(), None]).astype(np.float32)
    return [pa.record_batch({"index": items["index"], "features": arrow.rows_as_lists(scaled)})]


def embedding_table(engine: Engine, vectors: Floats | Doubles) -> Table:
    """Returns the rows of a matrix that the driver holds as embeddings, with indices from 0."""
    features = arrow.rows_as_lists(vectors.astype(np.float32))
    indices = np.arange(len(vectors), dtype=np.int32)
    return engine.table(pa.record_batch({"index": indices, "features": features}))


def save_vectors(side: Table, folder: Location) -> None:
    side.select(id="index", features="features").save(folder)


def load_vectors(engine: Engine, folder: Location) -> Table:
    return engine.read(folder, _STORED).select(index="id", features="features")


class DotProductScorer:
    """The `Scorer` of dense embeddings. `rank` is their whole length, with any biases.

    With `searched`, `top_k` lists only items from among so many of the longest vectors.
    """

    def __init__(self, rank: int, items: pa.RecordBatch, searched: int | None = None) -> None:
        from recsys_spark.kernels import top_k  # the driver need not pay for importing numba

        self._rank = rank
        self._items = top_k.ItemVectors(items["index"].to_numpy(), self._vectors(items["features"]))
        self._searched = self._items.longest(searched) if searched else self._items
        self._kernels = top_k

    def top_k(self, embeddings: pa.Array, seen: Ragged, k: int, only: ItemFilter) -> Lists:
        return self._kernels.top_k(
            self._vectors(embeddings), self._searched, seen, k, task_threads(), only
        )

    def predict(self, embeddings: pa.Array, wanted: Ragged) -> Floats:
        return self._kernels.score_pairs(self._vectors(embeddings), self._items, wanted)

    def _vectors(self, embeddings: pa.Array) -> Floats:
        vectors = arrow.to_matrix(embeddings, self._rank)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("The model holds NaN or infinity. Train it again.")
        return vectors
