"""Partitions the ratings into blocks of item rows or user rows, sampled to bound the search.

There are two samples. A row keeps at most about LONGEST_ROW of its columns. A column links at most
about `max_links` of its rows, which means that only those are listed under it in the inverted
index. Both samples take the indices with the lowest hashes, so that any two of them overlap as much
as possible.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import History, rated_users
from recsys_spark.engine.base import Partitions, Records, Shared
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels.arrays import Floats, Ints, Longs, stable_order
from recsys_spark.kernels.lists import Ragged, where
from recsys_spark.kernels.objective import Csr, unit_hashes
from recsys_spark.kernels.sparse_rows import (
    GRAPH_COLUMN_POWER,
    GRAPH_POWER,
    Formula,
    InvertedIndex,
    Measure,
    row_totals,
)
from recsys_spark.models.embedders import pack_sparse
from recsys_spark.models.ranges import Ranges

LONGEST_ROW = 100_000


@dataclass(frozen=True)
class Cut:
    """The options for partitioning and sampling the ratings."""

    by_item: bool
    ranges: Ranges
    origin: float | None  # implicit feedback subtracts it, and drops the ratings that equal it
    longest_row: float = np.inf
    max_links: float = np.inf
    half_life_days: float | None = None  # ratings decay with their age on `last_day`
    last_day: int = 0


class Block(NamedTuple):
    """A contiguous range of rows, with their `row_totals`."""

    first: int  # the index of its first row
    rows: Csr
    totals: Floats
    linked: NDArray[np.bool_]  # for each entry, whether it goes into the inverted index
    column_sizes: Floats  # for each entry, the number of ratings in its column

    def candidates(self, arrays: ArrayFolder) -> InvertedIndex:
        """Returns the inverted index of the linked entries."""
        indptr = np.concatenate([[0], np.cumsum(self.linked)])[self.rows.indptr]
        links = Csr(indptr, self.rows.indices[self.linked], self.rows.ratings[self.linked])
        indices = self.first + np.arange(self.rows.size)
        return InvertedIndex(*map(arrays.put, InvertedIndex.from_rows(indices, links, self.totals)))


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
    data: Dataset, cut: Cut, item_counts: Shared[Longs], arrays: ArrayFolder
) -> Partitions[Block]:
    """Returns one block in each partition."""
    columns = "index", "items", "ratings", *["days"] * bool(cut.half_life_days)
    batches = rated_users(data.histories).select(*columns).partitions()
    pieces = batches.flat_map(partial(_address, cut, item_counts)).shuffle(cut.ranges.blocks)
    return pieces.map_blocks(partial(_block, cut.ranges, arrays))


def _address(
    cut: Cut, item_counts: Shared[Longs], batch: pa.RecordBatch
) -> Iterator[tuple[int, _Entries]]:
    """Samples a batch of histories, and yields its entries keyed by destination block."""
    indptr, items, ratings, days, _ = History.from_batch(batch)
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
    rest = row_totals(rows, rates), entries.linked, entries.column_sizes
    return [Block(first, rows, *map(arrays.put, rest))]


def find_neighbours(
    measure: Measure, count: int, _: int, pairs: Iterable[tuple[Block, InvertedIndex]]
) -> list[tuple[int, Csr]]:
    """Returns a block's first index and its rows' `count` neighbours. All `pairs` share it.

    The task keeps the top-K heaps of that block while it scans every block's inverted index in
    turn. It never holds more than two blocks, and stores a pair only if it is among a row's best.
    """
    rest = iter(pairs)
    block, first_index = next(rest)
    size = block.rows.size
    itself = Ragged(np.arange(size + 1), block.first + np.arange(size, dtype=np.int32))
    indexes = chain([first_index], (index for _block, index in rest))
    return [(block.first, _best(block, itself, indexes, measure, count))]


def _best(
    block: Block, itself: Ragged, indexes: Iterable[InvertedIndex], measure: Measure, count: int
) -> Csr:
    from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

    rows, heaps = block.rows, heap.empty_heaps(block.rows.size, count)
    if is_graph := measure.formula == Formula.GRAPH:
        rows = rows._replace(ratings=rows.ratings * block.column_sizes**-GRAPH_COLUMN_POWER)
    for index in indexes:
        sparse_top_k.offer_candidates(
            rows, block.totals, index, measure, itself, heaps, task_threads()
        )
    indptr, indices, scores = heap.to_lists(heaps)
    return Csr(indptr, indices, scores**GRAPH_POWER if is_graph else scores)


class NearestUsers(NamedTuple):
    """Finds the neighbours of new histories among the users that UserCF was trained on."""

    users: InvertedIndex
    ids: pa.Array  # of those users
    item_counts: Longs
    measure: Measure
    most: int
    origin: float | None  # as in `Cut`

    def embed(self, users: pa.RecordBatch) -> pa.Array:
        history = History.from_batch(users)
        rows = Csr(history.indptr, history.items, history.ratings - np.float32(self.origin or 0))
        sizes = self.item_counts[history.items].astype(np.float32)
        own = pc.index_in(users["user"], self.ids).fill_null(-1).to_numpy()
        itself = where(Ragged(np.arange(len(users) + 1), own), own >= 0)
        block = Block(0, rows, row_totals(rows), np.empty(0, bool), sizes)
        return pack_sparse(_best(block, itself, [self.users], self.measure, self.most))
