"""Scores boosted trees without a branch that depends on the data.

Walking a tree for each row mispredicts about every other step. Small trees are cheaper to evaluate
whole: from the leaves up, each node picks one of its two children's values for 16 rows at once.
"""

from collections.abc import Sequence

import numpy as np

from recsys_spark.kernels.arrays import Floats, aligned_zeros
from recsys_spark.kernels.compiling import Out, kernel
from recsys_spark.kernels.forest import LEAF, Forest, Nodes
from recsys_spark.kernels.simd import LANES, fma, load, splat, store, where_at_most

_BLOCK = 128  # rows; few enough that their features and one tree's nodes stay in the L1 cache
_ROWS_AT_A_TIME = 32 * _BLOCK


def score_forest(forest: Forest, columns: Sequence[Floats], rows: int) -> Floats:
    """Returns each row's score. `columns` has an array of `rows` values for each feature."""
    scores = np.full(-(-rows // _BLOCK) * _BLOCK, forest.base, np.float32)
    table = aligned_zeros(len(columns), _ROWS_AT_A_TIME + LANES)  # an odd stride spreads the cache
    work = aligned_zeros(int(np.diff(forest.indptr).max(initial=1)), _BLOCK).reshape(-1)
    for start in range(0, rows, _ROWS_AT_A_TIME):
        stop = min(start + _ROWS_AT_A_TIME, rows)
        for into, column in zip(table, columns, strict=True):
            into[: stop - start] = column[start:stop]
        part = scores[start : start + _ROWS_AT_A_TIME]
        _add_trees(forest[1:], table.reshape(-1), table.shape[1], work, part)
    return scores[:rows]


@kernel
def _add_trees(
    nodes: Nodes, table: Floats, stride: int, work: Out[Floats], scores: Out[Floats]
) -> None:
    """`work` holds each node's value for a block of rows. A leaf's is one vector for all."""
    indptr, features, thresholds, left, right, values = nodes
    for block in range(0, len(scores), _BLOCK):
        for tree in range(len(indptr) - 1):
            root = indptr[tree]
            for node in range(indptr[tree + 1] - 1, root - 1, -1):
                own = (node - root) * _BLOCK
                if features[node] == LEAF:
                    store(work, own, splat(values[node]))
                    continue
                column, threshold = features[node] * stride + block, splat(thresholds[node])
                low, low_step = left[node] * _BLOCK, features[root + left[node]] != LEAF
                high, high_step = right[node] * _BLOCK, features[root + right[node]] != LEAF
                for lane in range(0, _BLOCK, LANES):
                    below = load(work, low + lane * low_step)
                    above = load(work, high + lane * high_step)
                    value = load(table, column + lane)
                    store(work, own + lane, where_at_most(value, threshold, below, above))
            step = features[root] != LEAF
            for lane in range(0, _BLOCK, LANES):
                total = fma(splat(1.0), load(work, lane * step), load(scores, block + lane))
                store(scores, block + lane, total)
