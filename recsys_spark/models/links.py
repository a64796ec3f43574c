"""Finds each item's best partners, and lays those links out as a sparse model stores them.

Two items co-occur when they are in one group: a window of a history for `covisitation`, or a basket
for `bought_together`. Their score is a sparse product: sources x groups, times groups x targets.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.engine.base import Partitions, Records, Shared
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels.arrays import Floats, Ints, Longs, stable_order
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Formula, InvertedIndex, Measure
from recsys_spark.models.ranges import Ranges
from recsys_spark.models.sparse import embedding_batches


class Groups(NamedTuple):
    """Groups of items. The first three arrays have an entry for each source item in a group."""

    keys: Longs  # the item in the upper half, and in the lower what orders its groups
    weights: Floats
    rows: Longs  # of `targets`
    targets: Csr  # each group's items, with their weights


def best_targets(
    groups: Partitions[Groups], ranges: Ranges, most: int
) -> Partitions[tuple[int, Csr]]:
    """Returns the first item of each block, and the `most` best partners of each of its items."""
    pieces = groups.flat_map(partial(_by_source, ranges)).shuffle(ranges.blocks)
    return pieces.map_blocks(partial(_best_in_block, ranges, most))


def _by_source(ranges: Ranges, groups: Groups) -> Iterator[tuple[int, Groups]]:
    sources, (indptr, items, values) = (groups.keys >> 32).astype(np.int32), groups.targets
    order = stable_order(sources)
    matrix = sparse.csr_array((values, items, indptr), (groups.targets.size, ranges.size))
    for block, part in ranges.split(sources[order]):
        own = order[part]
        needed, rows = np.unique(groups.rows[own], return_inverse=True)
        yield (
            block,
            Groups(groups.keys[own], groups.weights[own], rows, Csr.from_scipy(matrix[needed])),
        )


def _best_in_block(
    ranges: Ranges, most: int, block: int, records: Records
) -> list[tuple[int, Csr]]:
    from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

    first, stop = map(int, ranges.bounds[block : block + 2])
    keys, weights, rows, (indptr, members, values) = _joined(records.pop(Groups, []))
    order = np.argsort(keys)  # float sums depend on their order
    starts = np.searchsorted(keys[order] >> 32, np.arange(first, stop + 1))
    sources = Csr(starts, rows[order].astype(np.int32), weights[order])
    items, columns = (np.arange(size, dtype=np.int32) for size in (ranges.size, len(indptr) - 1))
    totals = np.zeros((ranges.size, 4), np.float32)  # a plain sum needs none
    index = InvertedIndex(items, totals, columns, indptr, members, values)
    heaps = heap.empty_heaps(sources.size, min(most, ranges.size))
    sparse_top_k.offer_candidates(
        sources,
        totals[first:stop],
        index,
        Measure(Formula.SUM),
        _itself(first, stop),
        heaps,
        task_threads(),
    )
    return [(first, Csr(*heap.to_lists(heaps)))]


def _joined(pieces: list[Groups]) -> Groups:
    def column(kind: type, parts: Iterable[Any]) -> Any:
        return np.concatenate([np.empty(0, kind), *parts], dtype=kind)

    firsts = np.cumsum([0, *(piece.targets.size for piece in pieces)])
    lengths = column(np.int64, (np.diff(piece.targets.indptr) for piece in pieces))
    targets = Csr(
        np.append(0, np.cumsum(lengths)),
        column(np.int32, (piece.targets.indices for piece in pieces)),
        column(np.float32, (piece.targets.ratings for piece in pieces)),
    )
    return Groups(
        column(np.int64, (piece.keys for piece in pieces)),
        column(np.float32, (piece.weights for piece in pieces)),
        column(
            np.int64, (piece.rows + first for piece, first in zip(pieces, firsts, strict=False))
        ),
        targets,
    )


class UnitVectors(NamedTuple):
    items: Ints  # those that get neighbours, ascending
    vectors: Floats  # of each, with a length of 1 or 0
    targets: Ints  # those of them that may be neighbours


def nearest(units: Shared[UnitVectors], ranges: Ranges, most: int, block: int) -> tuple[int, Csr]:
    """Returns the block's first item, and each item's nearest targets by the cosine."""
    from recsys_spark.kernels.top_k import ItemVectors, top_k  # the driver need not import numba

    (items, vectors, targets), (first, stop) = units.value, ranges.bounds[block : block + 2]
    own = slice(*np.searchsorted(items, [first, stop]))
    searched = ItemVectors(targets, vectors[np.searchsorted(items, targets)])
    itself = Ragged(np.arange(len(items[own]) + 1), items[own])
    indptr, nearby, cosines = top_k(vectors[own], searched, itself, most, task_threads())
    return int(first), Csr(
        indptr[np.searchsorted(items[own], np.arange(first, stop + 1))], nearby, cosines
    )


def _itself(first: int, stop: int) -> Ragged:
    return Ragged(np.arange(stop - first + 1), np.arange(first, stop, dtype=np.int32))


class _Links(NamedTuple):
    """From one block of sources to one block of targets."""

    first_source: int
    by_target: Any  # a CSR matrix


def by_target(by_source: Partitions[tuple[int, Csr]], ranges: Ranges) -> Partitions[pa.RecordBatch]:
    """Turns blocks of each source's best targets into the targets' embeddings.

    Keeping the best targets of each source, rather than the reverse, lets a popular item be reached
    from every item that leads to it.
    """
    pieces = by_source.flat_map(partial(_cut, ranges)).shuffle(ranges.blocks)
    return pieces.map_blocks(partial(_embeddings, ranges))


def _cut(ranges: Ranges, block: tuple[int, Csr]) -> Iterator[tuple[int, _Links]]:
    first, (indptr, targets, values) = block
    links = sparse.csc_array((values, targets, indptr), (ranges.size, len(indptr) - 1)).tocsr()
    for destination, (start, stop) in enumerate(pairwise(ranges.bounds)):
        yield destination, _Links(first, links[start:stop])


def _embeddings(ranges: Ranges, block: int, records: Records) -> Iterator[pa.RecordBatch]:
    """Every block of sources sends a piece, so the pieces side by side have a column for each."""
    pieces = sorted(records[_Links], key=lambda piece: piece.first_source)
    links = sparse.hstack([piece.by_target for piece in pieces], format="csr")
    return embedding_batches(int(ranges.bounds[block]), Csr.from_scipy(links))
