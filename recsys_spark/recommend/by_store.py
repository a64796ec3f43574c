"""The tasks that make the lists which a reader asks for by a store's name.

Each store has its own fallback lists. A list for each item and store would be thousands of times as
large as the plain lists. So each item gets one longer list, which holds the first K entries of
every store, and the reader leaves out what their store lacks.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.lists import kept_indptr
from recsys_spark.recommend.editing import at_entries
from recsys_spark.recommend.rules.stock import Bits, Stock

# Each store's entries are chosen among so many of an item's best, or K if that is more.
DEPTH = 1000
NO_STORE = pa.array([""])  # the id that `users.unknown_users` gives the user without a store


def filter_stores(stores: pa.Array, fallbacks: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Keeps the lists of those stores, whose names are in the column `user`."""
    kept = fallbacks.filter(pc.is_in(fallbacks["user"], stores))
    return [kept] if kept else []


class StoresOfItems(NamedTuple):
    ids: pa.Array
    bits: Bits  # a row for each id, as `Stock.by_item` gives it

    @classmethod
    def from_stock(cls, stock: Stock, ids: pa.Array) -> "StoresOfItems":
        return cls(ids, stock.by_item(np.arange(len(ids), dtype=np.int32)))


def first_of_each_store(
    stores: Shared[StoresOfItems], k: int, lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Keeps the entries that are among the first `k` that some store has."""
    from recsys_spark.kernels.filtering import mark_firsts  # the driver need not load numba

    indptr, items = arrow.list_indptr(lists["items"]), lists["items"].flatten()
    coded = items if pa.types.is_dictionary(items.type) else items.dictionary_encode()
    rows = pc.index_in(coded.dictionary, stores.value.ids).to_numpy()[coded.indices.to_numpy()]
    kept, width = np.zeros(len(rows), bool), stores.value.bits.shape[1]
    room = np.empty(8 * width, np.int32), np.empty(width, np.uint8)
    mark_firsts(indptr, rows, stores.value.bits, k, *room, kept)
    return [at_entries(lists, kept_indptr(indptr, kept), np.flatnonzero(kept))]


def with_stores(stock: Shared[Stock], items: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Turns rows of index and id into rows of id and the bits of the stores that have the item."""
    bits = stock.value.by_item(items["index"].to_numpy())
    cells = arrow.pack_cells(np.arange(len(bits) + 1) * bits.shape[1], bits.reshape(-1))
    return [pa.record_batch({"id": items["id"], "stores": cells})]
