"""Finds each sparse row's top-K candidates, among those that share a column with it.

The same kernel finds a row's neighbours in training, and a user's items when recommending. For a
row a, it looks up each of its columns in an inverted index, and sums these terms over the columns
shared with each candidate b:

    1, a b, and where the formula needs them a, b, a a, b b
"""

import math
from typing import Any

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs, in_chunks, positions_in
from recsys_spark.kernels.compiling import Matrix, Out, helper, kernel
from recsys_spark.kernels.filtering import Filter, passes
from recsys_spark.kernels.heap import EMPTY, least_score, push
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import GRAPH_ROW_POWER, Formula, InvertedIndex, Measure

_CHUNK = 4096
_LEAST_POSITIVE = np.finfo(np.float32).smallest_subnormal
_NO_VARIANCE = 1e-5  # a variance this small relative to the sum of squares is float32 rounding


def offer_candidates(
    rows: Csr,
    totals: Floats,
    candidates: InvertedIndex,
    measure: Measure,
    withheld: Ragged,
    heaps: Longs,
    threads: int = 1,
    only: ItemFilter = EVERY_ITEM,
) -> Floats:
    """Scores the candidates for each row, and pushes all but its `withheld` ones onto its heap.

    Returns the score of each entry of `withheld`, or NaN where it has none.
    """
    columns = positions_in(candidates.columns, rows.indices)
    positions = positions_in(candidates.indices, withheld.items)
    scores = np.full(len(positions), np.nan, np.float32)
    size = len(candidates.indices)
    narrow = measure.formula <= Formula.JACCARD or measure.width
    theirs = candidates.indices, _scaled(candidates.totals, measure), *candidates[3:]
    scoring, totals = (
        (int(measure.formula), float(measure.shrink), float(measure.width)),
        _scaled(totals, measure),
    )

    def offer_chunk(start: int, stop: int) -> None:
        own, own_heaps = (rows.indptr[start : stop + 1], columns, rows.ratings), heaps[start:stop]
        left_out, filters = (
            (withheld.indptr[start : stop + 1], positions, scores),
            only.as_arguments(start),
        )
        if measure.formula == Formula.SUM:
            _offer_sums(own, theirs, np.zeros(size, np.float32), left_out, filters, own_heaps)
        else:
            space = np.zeros((size, 2 if narrow else 6), np.float32), np.empty(size + 1, np.int32)
            _offer((*own, totals[start:stop]), theirs, scoring, space, left_out, filters, own_heaps)

    in_chunks(offer_chunk, rows.size, _CHUNK, threads)
    return scores


def _scaled(totals: Floats, measure: Measure) -> Floats:
    """For GRAPH, each row's sum of squares is raised to its power here, and not for each pair."""
    if measure.formula != Formula.GRAPH:
        return totals
    return totals ** np.array([1, 1, GRAPH_ROW_POWER, 1], np.float32)


@kernel
def _offer_sums(
    rows: tuple[Longs, Ints, Floats],
    candidates: tuple[Ints, Matrix[Floats], Longs, Ints, Floats],
    sums: Out[Floats],
    left_out: tuple[Longs, Ints, Out[Floats]],
    only: Filter,
    heaps: Out[Matrix[Longs]],
) -> None:
    """As `_offer`, for the plain sum that every list is made with. It takes half the memory.

    A second pass over the row's columns finds its candidates, and zeroes their sums again.
    """
    indptr, columns, values = rows
    indices, _, starts, members, their_values = candidates
    withheld_starts, withheld, withheld_scores = left_out
    for row in range(len(heaps)):
        for at in range(indptr[row], indptr[row + 1]):
            column = columns[at]
            if column >= 0:
                part = slice(starts[column], starts[column + 1])
                _add_products(values[at], members[part], their_values[part], sums)
        for at in range(withheld_starts[row], withheld_starts[row + 1]):
            if withheld[at] >= 0:
                if sums[withheld[at]] > 0:
                    withheld_scores[at] = sums[withheld[at]]
                sums[withheld[at]] = 0
        heap = heaps[row]
        floor = _LEAST_POSITIVE if len(heap) else np.float32(np.inf)
        for at in range(indptr[row], indptr[row + 1]):
            column = columns[at]
            if column >= 0:
                own = members[starts[column] : starts[column + 1]]
                for entry in range(len(own)):
                    member = np.uint32(own[entry])
                    score = sums[member]
                    sums[member] = 0
                    if score >= floor and len(heap) and passes(only, row, indices[member]):
                        push(heap, score, indices[member])
                        floor = floor if heap[0] == EMPTY else least_score(heap)


@helper
def _add_products(a: Any, members: Ints, values: Floats, sums: Floats) -> None:
    for at in range(len(members)):
        member = np.uint32(members[at])
        sums[member] += a * values[at]


@kernel
def _offer(
    rows: tuple[Longs, Ints, Floats, Matrix[Floats]],
    candidates: tuple[Ints, Matrix[Floats], Longs, Ints, Floats],
    measure: tuple[int, float, float],
    space: tuple[Out[Matrix[Floats]], Out[Ints]],
    left_out: tuple[Longs, Ints, Out[Floats]],
    only: Filter,
    heaps: Out[Matrix[Longs]],
) -> None:
    indptr, columns, values, totals = rows
    indices, their_totals, their_starts, members, their_values = candidates
    formula, shrink, width = measure
    sums, found = space
    withheld_starts, withheld, withheld_scores = left_out
    for row in range(len(heaps)):
        count = 0
        for at in range(indptr[row], indptr[row + 1]):
            if columns[at] >= 0:
                part = slice(their_starts[columns[at]], their_starts[columns[at] + 1])
                count = _add_column(
                    values[at], members[part], their_values[part], sums, found, count
                )
        own, heap, floor = totals[row], heaps[row], np.float32(-np.inf)
        for at in range(withheld_starts[row], withheld_starts[row + 1]):
            b = withheld[at]
            if b >= 0 and sums[b, 0]:
                withheld_scores[at] = _score(sums[b], own, their_totals[b], formula, shrink, width)
                sums[b, 0] = 0
        for at in range(count):
            b = np.uint32(found[at])
            if len(heap) and sums[b, 0]:
                score = np.float32(_score(sums[b], own, their_totals[b], formula, shrink, width))
                # A NaN fails the first test. That spares most candidates the filter too.
                if score >= floor and passes(only, row, indices[b]):
                    push(heap, score, indices[b])
                    floor = floor if heap[0] == EMPTY else least_score(heap)
            for which in range(sums.shape[1]):
                sums[b, which] = 0


@helper
def _add_column(
    a: Any, members: Ints, values: Floats, sums: Floats, found: Ints, count: int
) -> int:
    """Add one column to its members' sums, and new members to `found`. Returns its length."""
    wide = sums.shape[1] > 2
    for at in range(len(members)):
        member, b = np.uint32(members[at]), values[at]
        found[np.uint64(count)] = member
        count += sums[member, 0] == 0  # no branch, since this is as often true as false
        sums[member, 0] += np.float32(1)
        sums[member, 1] += a * b
        if wide:
            sums[member, 2] += a
            sums[member, 3] += b
            sums[member, 4] += a * a
            sums[member, 5] += b * b
    return count


@helper
def _score(
    sums: Floats, own: Floats, theirs: Floats, formula: int, shrink: float, width: float
) -> float:
    """Return a candidate's score. Except for an average, one that is not positive becomes NaN."""
    if formula == Formula.AVERAGE_OF_A:
        return sums[1] / sums[3]
    if formula == Formula.AVERAGE_OF_B:
        return sums[1] / sums[2]
    score = _similarity(sums, own, theirs, formula, shrink, width)
    return score if score > 0 else math.nan


@helper
def _similarity(
    sums: Floats, own: Floats, theirs: Floats, formula: int, shrink: float, width: float
) -> float:
    """Return the similarity of two rows, from their shared sums and each one's totals."""
    # Long rows sample the same columns, so two of them share columns at the lower of their rates.
    scale = 1.0 / min(own[3], theirs[3])
    shared, ab = sums[0] * scale, sums[1] * scale
    if formula == Formula.COSINE:
        return ab / (math.sqrt(np.float64(own[2]) * theirs[2]) + shrink)
    if formula == Formula.GRAPH:
        return ab / (np.float64(own[2]) * theirs[2])
    if formula == Formula.JACCARD:
        return shared / (max(own[0] + theirs[0] - shared, shared) + shrink)
    if width:
        n, a, b, aa, bb = width, 1.0 * own[1], 1.0 * theirs[1], 1.0 * own[2], 1.0 * theirs[2]
    else:
        n, a, b, aa, bb = shared, sums[2] * scale, sums[3] * scale, sums[4] * scale, sums[5] * scale
    trust = shared / (shared + shrink)
    if formula == Formula.EUCLIDEAN:
        square = max(aa + bb - 2 * ab, 0.0)
        return trust / (1 + math.sqrt(square if width else square / n))
    spread_a, spread_b = aa - a * a / n, bb - b * b / n
    if spread_a <= _NO_VARIANCE * aa or spread_b <= _NO_VARIANCE * bb:
        return 0.0
    return trust * (ab - a * b / n) / math.sqrt(spread_a * spread_b)
