"""Models whose score is a product of two sparse embeddings.

                    a user's embedding              an item's embedding
    item_cf         their ratings, by item          its similarities to other items
    user_cf         their neighbours' similarities  its ratings, by user
    covisitation    their latest items              the items that lead to it
    als_neighbours  their latest items              its cosines to other items
    repeat          their ratings, by item          1 for itself
    external        their list, by item             1 for itself
    popular         none                            none

The `features` column stores an embedding as packed (int32 index, float32 value) entries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.engine import arrow
from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark.resources import task_threads
from recsys_spark.engine.storage import parquet
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import Lists, Seen, ranks_of
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Candidates, Formula, Measure, totals_of
from recsys_spark.models.base import ITEMS_ONLY, Scorer, Summary

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

    from recsys_spark.engine.storage.location import Location

EMBEDDINGS = "index int, features binary"

_ENTRY = np.dtype([("index", "<i4"), ("value", "<f4")])
_ENTRIES_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class SparseModel:
    user_embeddings: DataFrame
    item_embeddings: DataFrame
    summary: Summary
    # The same users and items as Arrow batches, if they are at hand, to be saved without the JVM.
    batches: tuple[Batches, Batches] | None = field(default=None, kw_only=True)
    formula: Formula | None = field(default=None, kw_only=True)  # in place of the model's own

    @classmethod
    def of_batches(
        cls, spark: SparkSession, users: Batches, items: Batches, summary: Summary
    ) -> SparseModel:
        return cls(users.frame(spark), items.frame(spark), summary, batches=(users, items))

    def item_bytes(self, items: int) -> Longs:
        sizes = np.zeros(items, np.int64)
        if found := arrow.collect(self.item_embeddings.select("index", F.length("features"))):
            sizes[found[0].to_numpy()] = found[1].to_numpy()
        return 2 * sizes  # held twice: as broadcast, and in the inverted index

    def collect_items(self, first: int, last: int) -> pa.RecordBatch | None:
        return arrow.collect(self.item_embeddings.where(F.col("index").between(first, last)))

    def pool_users(self, members: Column) -> Column:
        """Concatenates the members' entries. Those with the same index add up when scored."""
        return F.reduce(members, F.lit(b""), lambda so_far, member: F.concat(so_far, member))

    @property
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        formula = Formula.SUM
        if self.formula is not None:
            formula = self.formula
        elif self.summary["feedback"] == "explicit":
            by_item = self.summary["name"] == "item_cf"
            formula = Formula.AVERAGE_OF_A if by_item else Formula.AVERAGE_OF_B
        return partial(SparseScorer, Measure(formula))

    def save(self, folder: Location) -> None:
        parquet.write(self.batches[0] if self.batches else self.user_embeddings, folder / "users")
        self.save_items(folder)

    def save_items(self, folder: Location) -> None:
        parquet.write(self.batches[1] if self.batches else self.item_embeddings, folder / "items")

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> SparseModel:
        reader = folder.spark.read.schema(EMBEDDINGS)
        items = reader.parquet(str(folder / "items"))
        users = items.limit(0) if summary.get(ITEMS_ONLY) else reader.parquet(str(folder / "users"))
        return cls(users, items, summary)


def embedding_batches(first: int, rows: Csr) -> Iterator[pa.RecordBatch]:
    """Yields `rows` as batches with the schema EMBEDDINGS, with indices counted from `first`."""
    cuts = np.flatnonzero(np.diff(rows.indptr[:-1] // _ENTRIES_PER_BATCH, prepend=-1))
    for start, stop in zip(cuts, [*cuts[1:], rows.size], strict=True):
        indices = np.arange(first + start, first + stop, dtype=np.int32)
        yield pa.record_batch(
            {"index": indices, "features": cells_of(rows.part(int(start), int(stop)))}
        )


def identity(size: int) -> Iterator[pa.RecordBatch]:
    """Yields the embeddings of `size` items, each with a 1 for itself."""
    ones = np.ones(size, np.float32)
    return embedding_batches(0, Csr(np.arange(size + 1), np.arange(size, dtype=np.int32), ones))


def each_alone(items: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Gives each `index` the embedding and the packed history of a user who has only that item."""
    indices, indptr = items["index"].to_numpy(), np.arange(len(items) + 1)
    features = cells_of(Csr(indptr, indices, np.ones(len(items), np.float32)))
    return [
        pa.record_batch(
            {"index": indices, "features": features, "items": arrow.cells_of(indptr, indices)}
        )
    ]


def of_lists(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Turns the columns index and `items`, an array of indices, into embeddings of 1 / position."""
    listed = Seen(arrow.offsets_of(users["items"]), users["items"].flatten().to_numpy())
    features = cells_of(Csr(*listed, (1 / (ranks_of(listed) + 1)).astype(np.float32)))
    return [pa.record_batch({"index": users["index"], "features": features})]


def cells_of(rows: Csr) -> pa.Array:
    """Packs CSR rows into a `features` column."""
    entries = np.empty(len(rows.indices), _ENTRY)
    entries["index"], entries["value"] = rows.indices, rows.ratings
    return arrow.cells_of(rows.indptr, entries)


def rows_of(features: pa.Array) -> Csr:
    """Unpacks a `features` column into CSR rows. A null cell becomes an empty row."""
    indptr, entries = arrow.values_of(features.fill_null(b""), _ENTRY)
    return Csr(indptr, entries["index"].copy(), entries["value"].copy())


class SparseScorer:
    """The `Scorer` of sparse embeddings, which keeps the items in an inverted index."""

    def __init__(self, measure: Measure, items: pa.RecordBatch) -> None:
        rows = rows_of(items["features"])
        self._measure = measure
        self._items = Candidates.of(items["index"].to_numpy(), rows, totals_of(rows))

    def top_k(self, embeddings: pa.Array, seen: Seen, k: int, only: ItemFilter) -> Lists:
        return self._rank(embeddings, seen, min(k, len(self._items.indices)), only)[0]

    def predict(self, embeddings: pa.Array, wanted: Seen) -> Floats:
        return self._rank(embeddings, wanted, 0, EVERY_ITEM)[1]

    def _rank(
        self, embeddings: pa.Array, withheld: Seen, k: int, only: ItemFilter
    ) -> tuple[Lists, Floats]:
        from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

        rows = rows_of(embeddings)
        heaps = heap.empty_heaps(rows.size, k)
        scores = sparse_top_k.offer_candidates(
            rows, totals_of(rows), self._items, self._measure, withheld, heaps, task_threads(), only
        )
        return heap.to_lists(heaps), scores
