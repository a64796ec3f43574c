"""The inputs of `sparse_top_k`: similarity measures and an inverted index of the candidates.

This is plain NumPy, so it is cheap to import.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs
from recsys_spark.kernels.objective import Csr

GRAPH_COLUMN_POWER, GRAPH_ROW_POWER, GRAPH_POWER = 1.2, 0.4, 0.7


class Formula(IntEnum):
    """How a row a and a candidate b are scored. docs/reference/algorithm.md has each one."""

    SUM = 0
    COSINE = 1
    JACCARD = 2
    PEARSON = 3
    EUCLIDEAN = 4
    AVERAGE_OF_A = 5  # weighted by b
    AVERAGE_OF_B = 6  # weighted by a
    GRAPH = 7  # the caller divides each value of a by its column's count^GRAPH_COLUMN_POWER


class Measure(NamedTuple):
    """A scoring formula and its parameters."""

    formula: Formula
    shrink: float = 0.0
    width: int = 0  # the number of columns if absent values count as zeros; 0 if they are skipped


class InvertedIndex(NamedTuple):
    """An inverted index of rows, so that a query visits only those that share a column with it."""

    indices: Ints  # the user or item index of each row, ascending
    totals: Floats  # from `row_totals`
    columns: Ints  # the columns that have entries, ascending
    indptr: Longs  # the entries of columns[c] are from indptr[c] up to indptr[c + 1]
    members: Ints  # each entry's row, as a position in `indices`
    values: Floats

    @classmethod
    def from_rows(cls, indices: Ints | Longs, rows: Csr, totals: Floats) -> "InvertedIndex":
        from scipy import sparse  # slow to import

        columns, width = rows.indices, int(rows.indices.max(initial=0)) + 1
        numbers: Ints = np.arange(width, dtype=np.int32)
        if width > 4 * len(columns):  # so that a block of few entries takes little memory
            numbers = np.unique(columns)
            columns = np.searchsorted(numbers, columns).astype(np.int32)
        # With an indptr of 64 bits, SciPy would copy the columns to 64 bits too.
        starts = rows.indptr.astype(np.int32 if len(columns) < 2**31 else np.int64)
        matrix = sparse.csr_array((rows.ratings, columns, starts), (rows.size, len(numbers) or 1))
        indptr, members, values = Csr.from_scipy(matrix.tocsc())
        used = np.flatnonzero(np.diff(indptr))
        indptr = np.append(indptr[used], len(members))
        return cls(indices.astype(np.int32), totals, numbers[used], indptr, members, values)


def row_totals(rows: Csr, rates: Floats | None = None) -> Floats:
    """Returns a (rows, 4) matrix: each row's count, sum, sum of squares and sampling rate.

    The first three are divided by the rate, to estimate those of the whole row.
    """
    rates = np.ones(rows.size, np.float32) if rates is None else rates
    owners, values = rows.owners(), rows.ratings.astype(np.float64)
    sums = (np.bincount(owners, values**power, rows.size) / rates for power in range(3))
    return np.column_stack([*sums, rates]).astype(np.float32)
