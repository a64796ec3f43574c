"""What each store stocks, as a bit for each item, and which stores each user has."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.lists import Ragged, joined, where

Bits = NDArray[np.uint8]

_ROWS_AT_A_TIME = 2_000_000  # enough to repay hashing every item's id
_CELLS_AT_A_TIME = 2**25


class Stock(NamedTuple):
    """`bits` has a row for each of `stores`, and a last one for the users who have no store."""

    stores: pa.Array
    bits: Bits

    @classmethod
    def from_bits(cls, by_store: dict[str, Bits], without_store: str, items: int) -> "Stock":
        stores = sorted(by_store)
        rows = np.array([by_store[store] for store in stores], np.uint8).reshape(-1, items // 8 + 1)
        combine = np.bitwise_and if stores and without_store == "everywhere" else np.bitwise_or
        return cls(pa.array(stores, pa.string()), np.vstack([rows, combine.reduce(rows)]))

    @classmethod
    def from_table(cls, table: pa.RecordBatch | pa.Table) -> "Stock":
        """The reverse of `as_table`, for rows in any order."""
        (rows,) = pa.table(table).sort_by("store").combine_chunks().to_batches()
        bits = arrow.unpack_cells(rows["bits"], np.uint8)[1].reshape(len(rows), -1)
        return cls(rows["store"].drop_null().cast(pa.string()), bits)

    def within(self, other: "Stock") -> "Stock":
        """Returns what each store has in both tables."""
        rows = pc.index_in(self.stores, other.stores)
        is_shared = rows.is_valid().to_numpy(zero_copy_only=False)
        own, theirs = np.append(is_shared, True), np.append(rows.drop_null().to_numpy(), -1)
        return Stock(self.stores.filter(is_shared), self.bits[own] & other.bits[theirs])

    def without_stores(self) -> "Stock":
        """Keeps only the row for the users who have no store."""
        return Stock(self.stores[:0], self.bits[-1:])

    def by_item(self, keys: Ints) -> Bits:
        """Returns a row for each of these items, with a bit for each row of `bits`."""
        step = max(1, _CELLS_AT_A_TIME // len(self.bits))
        parts = [np.zeros((0, (len(self.bits) + 7) // 8), np.uint8)]
        for some in (keys[start : start + step] for start in range(0, len(keys), step)):
            is_stocked = self.bits[:, some >> 3] >> (some & 7).astype(np.uint8) & 1
            parts.append(np.packbits(is_stocked.T, axis=1, bitorder="little"))
        return np.ascontiguousarray(np.vstack(parts))

    def anywhere(self, size: int) -> NDArray[np.bool_]:
        """For each of the first `size` items, whether some store stocks it."""
        return np.unpackbits(np.bitwise_or.reduce(self.bits), count=size, bitorder="little") > 0

    def store_rows(self, homes: pa.Array) -> Ragged:
        """Each user's rows, given their stores' names. A store that has no row stocks nothing."""
        rows = pc.index_in(homes.flatten(), self.stores).fill_null(-1).to_numpy()
        known = where(Ragged(arrow.list_indptr(homes), rows), rows >= 0)
        has_none = arrow.list_lengths(homes) == 0
        last_rows = np.full(has_none.sum(), len(self.stores), np.int32)
        return joined(known, Ragged(np.append(0, np.cumsum(has_none)), last_rows))

    def as_table(self) -> pa.Table:
        """Columns: store, which is null for the last row, and bits."""
        indptr = np.arange(len(self.bits) + 1) * self.bits.shape[1]
        stores = pa.concat_arrays([self.stores, pa.nulls(1, pa.string())])
        return pa.table({"store": stores, "bits": arrow.pack_cells(indptr, self.bits.reshape(-1))})


class Stores(NamedTuple):
    stock: Stock
    homes: Table  # user, stores


class Tally(NamedTuple):
    """The bits of each store that some rows name, or None once they are over the limit."""

    by_store: dict[str, Bits] | None

    def plus(self, other: "Tally", most_bytes: int) -> "Tally":
        if self.by_store is None or other.by_store is None:
            return Tally(None)
        both = self.by_store | other.by_store
        both |= {name: both[name] | bits for name, bits in self.by_store.items()}
        return Tally(both if sum(map(len, both.values())) <= most_bytes else None)


def tallies(
    ids: Shared[pa.Array], most_bytes: int, _: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[Tally]:
    """Turns rows of store and item into bits. The last bit stands for any other item, and is 0."""
    width = len(ids.value) // 8 + 1
    for table in arrow.in_tables(batches, _ROWS_AT_A_TIME):
        stores = table["store"].dictionary_encode().combine_chunks()
        if len(stores.dictionary) * width > most_bytes:
            yield Tally(None)
            return
        items = pc.index_in(table["item"], ids.value).fill_null(-1).to_numpy()
        rows, items = stores.indices.to_numpy()[items >= 0].astype(np.int64), items[items >= 0]
        bits = np.zeros((len(stores.dictionary), width), np.uint8)
        masks = (1 << (items & 7)).astype(np.uint8)
        np.bitwise_or.at(bits.reshape(-1), rows * width + (items >> 3), masks)
        yield Tally(dict(zip(stores.dictionary.to_pylist(), bits, strict=True)))
