"""Similar items by their content, for the items that the model knows nothing of. In tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.item_filter import EVERY_ITEM
from recsys_spark.kernels.lists import Lists, Ragged, entry_ranks, row_ids, where
from recsys_spark.models import content_tasks
from recsys_spark.models.base import Scorer
from recsys_spark.models.embedders import pack_sparse
from recsys_spark.recommend.sources import Insertions, ListSource, Sourced, insert_at_slots

_ITEMS_OF_A_TERM = 512
_PLACES_PER_NEW_ITEM = 10
_LEAST_COSINE = 0.2  # at which a new item takes the place of a rated one


@dataclass
class ContentNeighbours:
    """A worker builds its scorer once."""

    ids: pa.Array
    vectors: sparse.csr_array  # a row for each id
    targets: Longs  # the rows that may be listed, ascending

    def nearest(self, rows: Ints, k: int) -> Lists:
        """Returns the targets with the highest cosines, for each of these rows."""
        queries, itself = content_tasks.as_queries(self.vectors[rows]), np.arange(len(rows) + 1)
        return self._scorer.top_k(queries, Ragged(itself, rows), k, EVERY_ITEM)

    @cached_property
    def _scorer(self) -> Scorer:
        rows = content_tasks.item_embeddings(self.vectors, self.targets, np.ones(len(self.targets)))
        items = {"index": self.targets.astype(np.int32), "features": pack_sparse(rows)}
        return content_tasks.limited_scorer(_ITEMS_OF_A_TERM, pa.record_batch(items))


def lists_by_content(
    search: Shared[ContentNeighbours], k: int, items: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Returns a list in `decoding.SCHEMA` for each `index`."""
    ids, lists = search.value.ids, search.value.nearest(items["index"].to_numpy(), k)
    return [_as_rows(ids.take(items["index"]), lists, ids)]


def with_new_neighbours(
    search: Shared[ContentNeighbours], k: int, lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Gives a tenth of each list's places, and any empty ones, to the nearest of the targets."""
    ids, own = search.value.ids, lists["items"].flatten().cast(pa.string())
    rows = pc.index_in(lists["user"].cast(pa.string()), ids).to_numpy()
    indptr, found = arrow.list_indptr(lists["items"]), search.value.nearest(rows, k)
    ranks, empty = entry_ranks(found), (k - np.diff(indptr))[row_ids(found)]
    displaces = (ranks < max(k > 1, k // _PLACES_PER_NEW_ITEM)) & (found.scores >= _LEAST_COSINE)
    found = where(found, displaces | (ranks < empty))
    places = (entry_ranks(found) + 1) * k / np.diff(found.indptr)[row_ids(found)] - 0.01
    # The lists' own entries are numbered after the ids.
    entries = len(ids) + np.arange(len(own), dtype=np.int32)
    main = Lists(indptr, entries, lists["scores"].flatten().to_numpy())
    insertions = Insertions(row_ids(found), places, found.items, found.scores)
    sources = np.zeros(len(own), np.int8)
    mixed = insert_at_slots(Sourced(main, sources), insertions, ListSource.SIMILAR, k)
    return [_as_rows(lists["user"], mixed.lists, pa.concat_arrays([ids, own]))]


def _as_rows(keys: pa.Array, lists: Lists, ids: pa.Array) -> pa.RecordBatch:
    sources = np.full(len(lists.items), ListSource.SIMILAR, np.int8)
    columns = {"items": ids.take(lists.items), "scores": lists.scores, "sources": sources}
    as_lists = {name: arrow.to_lists(lists.indptr, each) for name, each in columns.items()}
    return pa.record_batch({"user": keys, **as_lists})
