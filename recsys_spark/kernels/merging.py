"""Unites several lists of each user into one set of candidates, and picks the best of those."""

from collections.abc import Sequence

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs
from recsys_spark.kernels.compiling import Matrix, Out, kernel
from recsys_spark.kernels.heap import empty_heaps, push, to_lists
from recsys_spark.kernels.lists import Lists, Ragged, kept_indptr, select_rows
from recsys_spark.kernels.objective import Csr


def union(lists: Sequence[Lists], weights: Floats) -> tuple[Ragged, Floats]:
    """Returns each user's distinct items, in the order in which they are first listed.

    The matrix has a row for each of `lists` and a column for each entry of the result. It holds
    `weights[rank]` where that list has the item, and otherwise 0.
    """
    starts = np.cumsum([0, *(len(each.items) for each in lists)])
    indptrs = np.array([each.indptr + start for each, start in zip(lists, starts, strict=False)])
    listed = np.concatenate([each.items for each in lists])
    places = np.full(listed.max(initial=0) + 1, -1, np.int32)
    indptr, items = np.zeros(indptrs.shape[1], np.int64), np.empty_like(listed)
    found = np.zeros((len(lists), len(listed)), np.float32)
    _unite(indptrs, listed, weights, places, indptr, items, found)
    return Ragged(indptr, items[: indptr[-1]]), found[:, : indptr[-1]]


def best_entries(indptr: Longs, scores: Floats, k: int) -> Lists:
    """Returns the positions of each user's `k` highest scores. A tie goes to the earlier one."""
    heaps = empty_heaps(len(indptr) - 1, max(1, min(k, np.diff(indptr).max(initial=0))))
    _push_all(indptr, np.ascontiguousarray(scores, np.float32), heaps)
    return to_lists(heaps)


def heaviest_entries(rows: Csr, most: int) -> Csr:
    """Keeps the `most` largest values of each row, in their order."""
    lengths = np.diff(rows.indptr)
    if not len(long := np.flatnonzero(lengths > most)):
        return rows
    entries = select_rows(Ragged(rows.indptr, np.arange(len(rows.indices), dtype=np.int32)), long)
    kept = np.repeat(lengths <= most, lengths)
    kept[entries.items[best_entries(entries.indptr, rows.ratings[entries.items], most).items]] = (
        True
    )
    return Csr(kept_indptr(rows.indptr, kept), rows.indices[kept], rows.ratings[kept])


@kernel
def _unite(
    indptrs: Matrix[Longs],
    listed: Ints,
    weights: Floats,
    places: Out[Ints],
    indptr: Out[Longs],
    items: Out[Ints],
    found: Out[Matrix[Floats]],
) -> None:
    """`places` has each item's latest position in `items`, which may be an earlier user's."""
    size = 0
    for user in range(len(indptr) - 1):
        for source in range(len(indptrs)):
            first = indptrs[source, user]
            for at in range(first, indptrs[source, user + 1]):
                item = listed[at]
                if places[item] < indptr[user]:
                    places[item], items[size] = size, item
                    size += 1
                found[source, places[item]] = weights[at - first]
        indptr[user + 1] = size


@kernel
def _push_all(indptr: Longs, scores: Floats, heaps: Out[Matrix[Longs]]) -> None:
    for user in range(len(heaps)):
        for at in range(indptr[user], indptr[user + 1]):
            push(heaps[user], scores[at], at)
