"""Sparse rows made ready for `sparse_top_k`. Plain NumPy, so cheap to import."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs, stable_order
from recsys_spark.kernels.objective import Csr


class Formula(IntEnum):
    """How a row a and a candidate b are scored. docs/algorithm.md has each one."""

    SUM = 0
    COSINE = 1
    JACCARD = 2
    PEARSON = 3
    EUCLIDEAN = 4
    AVERAGE_OF_A = 5  # weighted by b
    AVERAGE_OF_B = 6  # weighted by a


class Measure(NamedTuple):
    formula: Formula
    shrink: float = 0.0
    width: int = 0  # the number of columns if an absent value is 0, and 0 if it is unknown


class Candidates(NamedTuple):
    """Rows stored by column, so that a row meets only those that share a column with it."""

    indices: Ints  # ascending
    totals: Floats
    columns: Ints  # those in use, ascending
    indptr: Longs  # column c's entries are from indptr[c] up to indptr[c + 1]
    members: Ints  # positions in `indices`
    values: Floats

    @classmethod
    def of(cls, indices: Any, rows: Csr, totals: Floats) -> "Candidates":
        order = stable_order(rows.indices)
        columns = rows.indices[order]
        firsts = np.flatnonzero(np.diff(columns, prepend=-1))
        entries = np.append(firsts, len(order)), rows.owners()[order], rows.ratings[order]
        return cls(indices.astype(np.int32), totals, columns[firsts], *entries)


def totals_of(rows: Csr, rates: Floats | None = None) -> Floats:
    """For each row: its count, sum and sum of squares, and the rate at which it was sampled."""
    rates = np.ones(rows.size, np.float32) if rates is None else rates
    owners, values = rows.owners(), rows.ratings.astype(np.float64)
    sums = (np.bincount(owners, values**power, rows.size) / rates for power in range(3))
    return np.column_stack([*sums, rates]).astype(np.float32)
