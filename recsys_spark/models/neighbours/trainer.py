"""Trains ItemCF or UserCF, by finding each item's or user's nearest neighbours.

A task keeps the top-K heaps of one block while it scans every block's inverted index in turn. It
never holds more than two blocks, and stores a pair only if it is among a row's best.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel

from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Candidates, Formula, Measure
from recsys_spark.models.base import FitModel, Workspace
from recsys_spark.models.neighbours import blocks
from recsys_spark.models.neighbours.blocks import Block, Cut, cut_into_blocks
from recsys_spark.models.ranges import MAX_BLOCK_RATINGS, Ranges, balanced_bounds
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel, embedding_batches
from recsys_spark.spark import arrow
from recsys_spark.spark.mapped import ArrayFolder
from recsys_spark.spark.resources import Budget, task_threads

if TYPE_CHECKING:
    from recsys_spark.encoding.stage import Encoded
    from recsys_spark.models.neighbours.spec import NeighbourSpec

_BYTES_PER_RATING = 80  # at the peak, while a block is being built
_BYTES_PER_NEIGHBOUR = 32  # in a heap, and in the output batches


@contextmanager
def prepare(data: Encoded, spec: NeighbourSpec, workspace: Workspace) -> Iterator[FitModel]:
    """Builds and caches the blocks, and yields a function that fits a model on them."""
    by_item, spark = spec.by_item, data.histories.sparkSession
    origin = data.neutral if spec.implicit else None
    with ExitStack() as cleanup:
        arrays = ArrayFolder(workspace.shared_folder).new_child()
        cleanup.callback(arrays.remove)
        counts = spark.sparkContext.broadcast(data.item_counts)
        cleanup.callback(counts.destroy)

        def cached(rdd: RDD[Any]) -> RDD[Any]:
            cleanup.callback(rdd.unpersist)
            return rdd.persist(StorageLevel.MEMORY_AND_DISK)

        ranges = _ranges(data, by_item, spec.neighbours, spec.blocks, workspace.budget)
        cut = Cut(by_item, ranges, origin, blocks.LONGEST_ROW, spec.max_links)
        compared = cached(cut_into_blocks(data, cut, counts, arrays).values())
        candidates = cached(compared.map(lambda block: block.candidates(arrays)))
        candidates.count()  # fills the cache; otherwise the first tasks each build every block

        # The other side's embeddings are its ratings, without sampling.
        ranges = _ranges(data, not by_item, 0, spec.blocks, workspace.budget)
        whole = cut_into_blocks(data, Cut(not by_item, ranges, origin), counts, arrays).values()
        batches = cached(whole.flatMap(lambda block: embedding_batches(block.first, block.rows)))
        ratings = arrow.frame_of(batches, spark, EMBEDDINGS)
        width = (data.users.size if by_item else data.items.size) if spec.implicit else 0

        @contextmanager
        def fit(spec: NeighbourSpec) -> Iterator[SparseModel]:
            measure = Measure(Formula[spec.similarity.upper()], spec.shrink, width)
            found = compared.cartesian(candidates.coalesce(1)).mapPartitions(
                partial(_neighbours, measure, min(spec.neighbours, cut.ranges.size))
            )
            found.persist(StorageLevel.MEMORY_AND_DISK)
            try:
                neighbours = arrow.frame_of(found, spark, EMBEDDINGS)
                sides = (ratings, neighbours) if by_item else (neighbours, ratings)
                keys = {"feedback", "similarity", "neighbours", "shrink", "max_links"}
                yield SparseModel(*sides, {"name": spec.name} | spec.model_dump(include=keys))
            finally:
                found.unpersist()

        yield fit


def _ranges(
    data: Encoded, by_item: bool, neighbours: int, blocks: int | None, budget: Budget
) -> Ranges:
    """Returns the fewest blocks that fit the task budget, in whole waves of parallel tasks."""
    rows = data.item_counts if by_item else data.user_counts()
    size = data.items.size if by_item else data.users.size
    ratings = int(data.item_counts.sum())
    needed = ratings * _BYTES_PER_RATING + size * min(neighbours, size) * _BYTES_PER_NEIGHBOUR
    fewest = max(needed / budget.task_bytes, ratings / MAX_BLOCK_RATINGS)
    wave = budget.tasks_for(ratings)
    return Ranges(balanced_bounds(rows, size, blocks or wave * int(np.ceil(fewest / wave))))


def _neighbours(
    measure: Measure, count: int, pairs: Iterable[tuple[Block, Candidates]]
) -> Iterator[pa.RecordBatch]:
    """Returns the `count` nearest neighbours of each row of a block. All `pairs` share it."""
    from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

    heaps = None
    for block, candidates in pairs:
        rows = block.rows
        heaps = heap.empty_heaps(rows.size, count) if heaps is None else heaps
        itself = Seen(np.arange(rows.size + 1), block.first + np.arange(rows.size, dtype=np.int32))
        sparse_top_k.offer_candidates(
            rows, block.totals, candidates, measure, itself, heaps, task_threads()
        )
    assert heaps is not None
    return embedding_batches(block.first, Csr(*heap.to_lists(heaps)))
