"""The tasks of `covisitation`. docs/algorithm.md has the formula.

A window holds the items just before and after one item, the source, in one user's history.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import Broadcast

from recsys_spark.dataset.histories import History
from recsys_spark.engine.spark.partitions import Records
from recsys_spark.engine.spark.resources import task_threads
from recsys_spark.kernels.arrays import Floats, Ints, Longs, stable_order
from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import Csr, unit_hashes
from recsys_spark.kernels.sparse_rows import Candidates, Formula, Measure
from recsys_spark.models.ranges import Ranges

MOST_PER_ITEM = 1000  # a more popular item's windows are sampled

_STEPS = np.array([*range(-10, 0), *range(1, 11)], np.int32)
_STEP_WEIGHTS = (0.7 ** (np.abs(_STEPS) - 1) * np.where(_STEPS < 0, 0.6, 1)).astype(np.float32)
_LENGTH_POWER, _SOURCE_POWER, _TARGET_POWER = 0.3, 0.5, 0.3


class Windows(NamedTuple):
    keys: Longs  # the source item in the upper half, and the user in the lower
    weights: Floats
    targets: Ints  # a column for each step, with -1 beyond the ends of the history

    def at(self, which: Longs | slice) -> "Windows":
        return Windows(self.keys[which], self.weights[which], self.targets[which])


def cut(
    ranges: Ranges, counts: Broadcast[Longs], neutral: float, users: pa.RecordBatch
) -> Iterator[tuple[int, Windows]]:
    """Yields the windows of a batch of histories, by the block of their source item."""
    liked = History.of(users).liked(neutral)
    owners, lengths = liked.owners(), np.diff(liked.indptr)
    keys = liked.items.astype(np.int64) << 32 | users["index"].fill_null(0).to_numpy()[owners]
    rates = np.minimum(1, MOST_PER_ITEM / counts.value[liked.items])
    kept = np.flatnonzero((unit_hashes(keys) < rates) & (lengths[owners] > 1))
    kept = kept[stable_order(liked.items[kept])]

    # Histories are laid end to end with gaps, so that no window reaches into the next one.
    gap = _STEPS.max()
    places = np.arange(len(owners), dtype=np.int32) + gap * (owners + 1)
    line = np.full(len(owners) + gap * (len(users) + 1), -1, np.int32)
    line[places] = liked.items
    weights = (lengths[owners[kept]] ** -_LENGTH_POWER / rates[kept]).astype(np.float32)
    found = Windows(keys[kept], weights, line[places[kept, None] + _STEPS])
    return ((block, found.at(part)) for block, part in ranges.split(liked.items[kept]))


def best_targets(
    ranges: Ranges, counts: Broadcast[Longs], most: int, block: int, records: Records
) -> list[tuple[int, Csr]]:
    """Returns the block's first item, and the `most` best targets of each of its items.

    Their scores are a sparse product: source items x windows, times windows x targets.
    """
    from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

    if not records[Windows]:
        return []
    found = Windows(*map(np.concatenate, zip(*records.pop(Windows), strict=True)))
    found = found.at(np.argsort(found.keys))  # float sums depend on their order
    first, stop = map(int, ranges.bounds[block : block + 2])
    sources = found.keys >> 32
    weights = (found.weights * counts.value[sources] ** -_SOURCE_POWER).astype(np.float32)
    indptr = np.searchsorted(sources, np.arange(first, stop + 1))
    rows = Csr(indptr, np.arange(len(sources), dtype=np.int32), weights)
    heaps = heap.empty_heaps(rows.size, min(most, ranges.size))
    totals = np.zeros((rows.size, 4), np.float32)  # a plain sum needs none
    targets, measure = _as_index(found.targets, counts.value), Measure(Formula.SUM)
    sparse_top_k.offer_candidates(
        rows, totals, targets, measure, Seen.nothing(rows.size), heaps, task_threads()
    )
    return [(first, Csr(*heap.to_lists(heaps)))]


def _as_index(targets: Ints, counts: Longs) -> Candidates:
    """Returns an inverted index with a column for each window, which lists its targets."""
    present = targets >= 0
    members = targets[present]
    values = np.broadcast_to(_STEP_WEIGHTS, targets.shape)[present]
    values *= (counts**-_TARGET_POWER).astype(np.float32)[members]
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    items, columns = (np.arange(len(each), dtype=np.int32) for each in (counts, targets))
    return Candidates(
        items, np.zeros((len(items), 4), np.float32), columns, indptr, members, values
    )
