"""Models whose score is a product of two sparse embeddings.

             a user's embedding               an item's embedding
    item_cf  their ratings, by item           its neighbours' similarities
    user_cf  their neighbours' similarities   its ratings, by user
    popular  none                             none

The `features` column stores an embedding as packed (int32 index, float32 value) entries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.lists import Lists, Seen
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Candidates, Formula, Measure, totals_of
from recsys_spark.models.base import Scorer, Summary
from recsys_spark.spark import arrow
from recsys_spark.spark.resources import task_threads

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

    from recsys_spark.storage.location import Location

EMBEDDINGS = "index int, features binary"

_ENTRY = np.dtype([("index", "<i4"), ("value", "<f4")])
_ENTRIES_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class SparseModel:
    user_embeddings: DataFrame
    item_embeddings: DataFrame
    summary: Summary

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
        if self.summary["feedback"] == "explicit":
            by_item = self.summary["name"] == "item_cf"
            formula = Formula.AVERAGE_OF_A if by_item else Formula.AVERAGE_OF_B
        return partial(SparseScorer, Measure(formula))

    def save(self, folder: Location) -> None:
        for name, side in (("users", self.user_embeddings), ("items", self.item_embeddings)):
            side.write.option("parquet.enable.dictionary", "false").parquet(str(folder / name))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> SparseModel:
        reader = folder.spark.read.schema(EMBEDDINGS)
        users, items = (reader.parquet(str(folder / name)) for name in ("users", "items"))
        return cls(users, items, summary)


def embedding_batches(first: int, rows: Csr) -> Iterator[pa.RecordBatch]:
    """Yields `rows` as batches with the schema EMBEDDINGS, with indices counted from `first`."""
    entries = np.empty(len(rows.indices), _ENTRY)
    entries["index"], entries["value"] = rows.indices, rows.ratings
    cuts = np.flatnonzero(np.diff(rows.indptr[:-1] // _ENTRIES_PER_BATCH, prepend=-1))
    for start, stop in zip(cuts, [*cuts[1:], rows.size], strict=True):
        indptr = rows.indptr[start : stop + 1]
        cells = arrow.cells_of(indptr - indptr[0], entries[indptr[0] : indptr[-1]])
        indices = np.arange(first + start, first + stop, dtype=np.int32)
        yield pa.record_batch({"index": indices, "features": cells})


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

    def top_k(self, embeddings: pa.Array, seen: Seen, k: int) -> Lists:
        return self._rank(embeddings, seen, min(k, len(self._items.indices)))[0]

    def predict(self, embeddings: pa.Array, wanted: Seen) -> Floats:
        return self._rank(embeddings, wanted, 0)[1]

    def _rank(self, embeddings: pa.Array, withheld: Seen, k: int) -> tuple[Lists, Floats]:
        from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

        rows = rows_of(embeddings)
        heaps = heap.empty_heaps(rows.size, k)
        scores = sparse_top_k.offer_candidates(
            rows, totals_of(rows), self._items, self._measure, withheld, heaps, task_threads()
        )
        return heap.to_lists(heaps), scores
