"""Models whose score is a product of two sparse embeddings.

                    a user's embedding              an item's embedding
    item_cf         their ratings, by item          its similarities to other items
    user_cf         their neighbours' similarities  its ratings, by user
    covisitation    their latest items              the items that lead to it
    als_neighbours  their latest items              its cosines to other items
    content         the terms of their items        its terms
    repeat          their ratings, by item          1 for itself
    external        their list, by item             1 for itself
    popular         none                            none

The `features` column stores an embedding as packed (int32 index, float32 value) entries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Partitions, no_rows
from recsys_spark.engine.storage.location import Location
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged, entry_ranks
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Formula, InvertedIndex, Measure, row_totals
from recsys_spark.models.base import ITEMS_ONLY, Model, Scorer, Summary
from recsys_spark.models.embedders import Embedder, embed_users, pack_sparse, unpack_sparse

EMBEDDINGS = "index int, features binary"

_ENTRIES_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class SparseModel(Model):
    formula: Formula | None = field(default=None, kw_only=True)  # in place of the model's own

    @classmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> SparseModel:
        items, users = engine.read(folder / "items", EMBEDDINGS), no_rows(engine, EMBEDDINGS)
        if not summary.get(ITEMS_ONLY):
            users = engine.read(folder / "users", EMBEDDINGS)
        return cls(users, items, summary, folder=folder)

    @classmethod
    def from_links(
        cls, items: Partitions[pa.RecordBatch], embed: Embedder, data: Dataset, summary: Summary
    ) -> SparseModel:
        """Completes a model whose users' embeddings follow from their histories."""
        users = embed_users(embed, data, EMBEDDINGS)
        return cls(users, data.engine.from_batches(items, EMBEDDINGS), summary)

    def item_bytes(self, items: int) -> Longs:
        indices, sizes = (self._sizes[name].to_numpy() for name in ("index", "size"))
        sizes = np.bincount(indices, sizes, items)[:items].astype(np.int64)
        return 2 * sizes  # held twice: as shared, and in the inverted index

    @cached_property
    def _sizes(self) -> pa.RecordBatch:
        return self.item_embeddings.map(_sizes, "index int, size int").collect()

    @property
    def pool(self) -> Callable[[pa.Array], pa.Array]:
        return _concatenated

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
        self.user_embeddings.save(folder / "users")
        self.save_items(folder)

    def save_items(self, folder: Location) -> None:
        self.item_embeddings.save(folder / "items")


def _sizes(items: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [pa.record_batch({"index": items["index"], "size": pc.binary_length(items["features"])})]


def _concatenated(groups: pa.Array) -> pa.Array:
    """Entries with the same index add up when they are scored."""
    return pc.binary_join(groups, pa.scalar(b""))


def embedding_batches(first: int, rows: Csr) -> Iterator[pa.RecordBatch]:
    """Yields `rows` as batches with the schema EMBEDDINGS, with indices counted from `first`."""
    cuts = np.flatnonzero(np.diff(rows.indptr[:-1] // _ENTRIES_PER_BATCH, prepend=-1))
    for start, stop in zip(cuts, [*cuts[1:], rows.size], strict=True):
        indices = np.arange(first + start, first + stop, dtype=np.int32)
        yield pa.record_batch(
            {"index": indices, "features": pack_sparse(rows.part(int(start), int(stop)))}
        )


def identity(size: int) -> Iterator[pa.RecordBatch]:
    """Yields the embeddings of `size` items, each with a 1 for itself."""
    ones = np.ones(size, np.float32)
    return embedding_batches(0, Csr(np.arange(size + 1), np.arange(size, dtype=np.int32), ones))


def each_alone(items: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Gives each `index` the embedding and the packed history of a user who has only that item."""
    indices, indptr = items["index"].to_numpy(), np.arange(len(items) + 1)
    features = pack_sparse(Csr(indptr, indices, np.ones(len(items), np.float32)))
    return [
        pa.record_batch(
            {"index": indices, "features": features, "items": arrow.pack_cells(indptr, indices)}
        )
    ]


def by_position(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Turns `entries`, lists of structs with an `item` index, into embeddings of 1 / position."""
    items = arrow.field_lists(users["entries"], "item")
    listed = Ragged(arrow.list_indptr(items), items.flatten().to_numpy())
    features = pack_sparse(Csr(*listed, (1 / (entry_ranks(listed) + 1)).astype(np.float32)))
    return [pa.record_batch({"index": users["index"], "features": features})]


class SparseScorer:
    """The `Scorer` of sparse embeddings, which keeps the items in an inverted index.

    With `most`, each column of the index keeps only so many of its largest values.
    """

    def __init__(self, measure: Measure, items: pa.RecordBatch, most: int | None = None) -> None:
        rows = unpack_sparse(items["features"])
        self._measure = measure
        self._items = InvertedIndex.from_rows(items["index"].to_numpy(), rows, self._totals(rows))
        if most:
            from recsys_spark.kernels.merging import heaviest_entries  # it imports numba

            indptr, members, values = heaviest_entries(Csr(*self._items[3:]), most)
            self._items = self._items._replace(indptr=indptr, members=members, values=values)

    def _totals(self, rows: Csr) -> Floats:
        is_needed = self._measure.formula != Formula.SUM
        return row_totals(rows) if is_needed else np.zeros((rows.size, 4), np.float32)

    def top_k(self, embeddings: pa.Array, seen: Ragged, k: int, only: ItemFilter) -> Lists:
        return self._rank(embeddings, seen, min(k, len(self._items.indices)), only)[0]

    def predict(self, embeddings: pa.Array, wanted: Ragged) -> Floats:
        return self._rank(embeddings, wanted, 0, EVERY_ITEM)[1]

    def _rank(
        self, embeddings: pa.Array, withheld: Ragged, k: int, only: ItemFilter
    ) -> tuple[Lists, Floats]:
        from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

        rows = unpack_sparse(embeddings)
        heaps = heap.empty_heaps(rows.size, k)
        scores = sparse_top_k.offer_candidates(
            rows,
            self._totals(rows),
            self._items,
            self._measure,
            withheld,
            heaps,
            task_threads(),
            only,
        )
        return heap.to_lists(heaps), scores
