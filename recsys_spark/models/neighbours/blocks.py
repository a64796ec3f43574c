"""Partitions the ratings into blocks of item rows or user rows, sampled to bound the search.

There are two samples. A row keeps at most about LONGEST_ROW of its columns. A column links at most
about `max_links` of its rows, which means that only those are listed under it in the inverted
index. Both samples take the indices with the lowest hashes, so that any two of them overlap as much
as possible.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD, Broadcast

from recsys_spark.dataset.histories import History, rated_users
from recsys_spark.engine import arrow
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark.partitions import Records, per_block, send
from recsys_spark.kernels.arrays import Floats, Ints, Longs, stable_order
from recsys_spark.kernels.objective import Csr, unit_hashes
from recsys_spark.kernels.sparse_rows import Candidates, totals_of
from recsys_spark.models.ranges import Ranges

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded

LONGEST_ROW = 100_000


@dataclass(frozen=True)
class Cut:
    """The options for partitioning and sampling the ratings."""

    by_item: bool
    ranges: Ranges
    origin: float | None  # implicit feedback subtracts it, and drops the ratings that equal it
    longest_row: float = np.inf
    max_links: float = np.inf
    half_life_days: float | None = None  # ratings fade with their age on `last_day`
    last_day: int = 0


class Block(NamedTuple):
    """A contiguous range of rows, with their `totals_of`."""

    first: int  # the index of its first row
    rows: Csr
    totals: Floats
    linked: NDArray[np.bool_]  # for each entry, whether it goes into the inverted index
    column_sizes: Floats  # for each entry, the number of ratings in its column

    def candidates(self, arrays: ArrayFolder) -> Candidates:
        """Returns the inverted index of the linked entries."""
        indptr = np.concatenate([[0], np.cumsum(self.linked)])[self.rows.indptr]
        links = Csr(indptr, self.rows.indices[self.linked], self.rows.ratings[self.linked])
        indices = self.first + np.arange(self.rows.size)
        return Candidates(*map(arrays.put, Candidates.of(indices, links, self.totals)))


class _Entries(NamedTuple):
    rows: Ints
    columns: Ints
    values: Floats
    rates: Floats
    linked: Any
    column_sizes: Floats

    def at(self, which: Any) -> _Entries:
        return _Entries(*(array[which] for array in self))


def cut_into_blocks(
    data: Encoded, cut: Cut, item_counts: Broadcast[Longs], arrays: ArrayFolder
) -> RDD[Any]:
    """Returns an RDD of (block number, Block), with one block in each partition."""
    columns = "index", "items", "ratings", *["days"] * bool(cut.half_life_days)
    batches = arrow.batches_of(rated_users(data.histories).select(*columns))
    pieces = send(batches.flatMap(partial(_address, cut, item_counts)), cut.ranges.blocks)
    return per_block([pieces], partial(_block, cut.ranges, arrays))


def _address(
    cut: Cut, item_counts: Broadcast[Longs], batch: pa.RecordBatch
) -> Iterator[tuple[int, _Entries]]:
    """Samples a batch of histories, and yields its entries keyed by destination block."""
    indptr, items, ratings, days = History.of(batch)
    values = ratings - np.float32(cut.origin or 0)
    if cut.half_life_days and days is not None:
        values *= np.exp2((days - cut.last_day) / cut.half_life_days)
    lengths = np.diff(indptr)
    users = np.repeat(batch["index"].to_numpy(), lengths)
    sides = [(users, np.repeat(lengths, lengths)), (items, item_counts.value[items])]
    (rows, row_sizes), (columns, column_sizes) = sides[::-1] if cut.by_item else sides
    rates = np.minimum(1, cut.longest_row / row_sizes).astype(np.float32)
    linked = unit_hashes(rows) * column_sizes < cut.max_links
    entries = _Entries(rows, columns, values, rates, linked, column_sizes.astype(np.float32))
    kept = np.flatnonzero(
        (unit_hashes(columns) < rates) & ((entries.values != 0) | (cut.origin is None))
    )
    entries = entries.at(kept[stable_order(rows[kept])])
    return ((block, entries.at(part)) for block, part in cut.ranges.split(entries.rows))


def _block(ranges: Ranges, arrays: ArrayFolder, block: int, records: Records) -> list[Block]:
    first, stop = map(int, ranges.bounds[block : block + 2])
    none = _Entries(*(np.empty(0, kind) for kind in ("i4", "i4", "f4", "f4", "?", "f4")))
    entries = _Entries(*map(np.concatenate, zip(none, *records[_Entries], strict=True)))
    # Float sums depend on their order, and Spark's row order varies.
    entries = entries.at(np.argsort(entries.rows.astype(np.int64) << 32 | entries.columns))
    indptr = np.searchsorted(entries.rows, np.arange(first, stop + 1))
    rows = Csr(*map(arrays.put, (indptr, entries.columns, entries.values)))
    rates = np.ones(rows.size, np.float32)
    rates[entries.rows - first] = entries.rates
    rest = totals_of(rows, rates), entries.linked, entries.column_sizes
    return [Block(first, rows, *map(arrays.put, rest))]
