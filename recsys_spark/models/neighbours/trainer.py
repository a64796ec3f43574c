"""Trains ItemCF or UserCF, by finding each item's or user's nearest neighbours.

A task keeps the top-K heaps of one block while it scans every block's inverted index in turn. It
never holds more than two blocks, and stores a pair only if it is among a row's best.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark import RDD, Broadcast, StorageLevel

from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark.resources import Budget, task_threads
from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import (
    GRAPH_COLUMN_POWER,
    GRAPH_POWER,
    Candidates,
    Formula,
    Measure,
)
from recsys_spark.models.base import FitModel, Workspace
from recsys_spark.models.neighbours import blocks
from recsys_spark.models.neighbours.blocks import Block, Cut, cut_into_blocks
from recsys_spark.models.ranges import MAX_BLOCK_RATINGS, Ranges, balanced_bounds
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel, embedding_batches
from recsys_spark.models.transposing import by_target
from recsys_spark.models.user_tables import sparse_model

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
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

        width = (data.users.size if by_item else data.items.size) if spec.implicit else 0
        # An item's embedding in UserCF is its ratings, without sampling.
        raters = (
            None if by_item else cached(_ratings_by_item(data, spec, workspace, counts, arrays))
        )

        @contextmanager
        def fit(spec: NeighbourSpec) -> Iterator[SparseModel]:
            similarity = spec.similarity_used
            measure = Measure(Formula[similarity.upper()], spec.shrink, width)
            best = compared.cartesian(candidates.coalesce(1)).mapPartitions(
                partial(_neighbours, measure, min(spec.neighbours, ranges.size))
            )
            if by_item and similarity == "graph":
                found = by_target(best, ranges)
            else:
                found = best.flatMap(lambda block: embedding_batches(*block))
            keys = {"neighbours", "shrink", "max_links", "half_life_days"}
            settings = spec.model_dump(include=keys, exclude_none=True)
            summary = spec.summary(similarity=similarity, **settings)
            found.persist(StorageLevel.MEMORY_AND_DISK)
            try:
                if embed := spec.embedder(summary, data):
                    yield sparse_model(found, embed, data, summary)
                else:
                    assert raters
                    users, items = (Batches(side, (), EMBEDDINGS) for side in (found, raters))
                    yield SparseModel.of_batches(spark, users, items, summary)
            finally:
                found.unpersist()

        yield fit


def _ratings_by_item(
    data: Encoded,
    spec: NeighbourSpec,
    workspace: Workspace,
    counts: Broadcast[Longs],
    arrays: ArrayFolder,
) -> RDD[pa.RecordBatch]:
    ranges = _ranges(data, True, 0, spec.blocks, workspace.budget)
    origin = data.neutral if spec.implicit else None
    cut = Cut(True, ranges, origin, half_life_days=spec.half_life_days, last_day=data.last_day)
    whole = cut_into_blocks(data, cut, counts, arrays).values()
    return whole.flatMap(lambda block: embedding_batches(block.first, block.rows))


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
) -> list[tuple[int, Csr]]:
    """Returns a block's first index and its rows' `count` neighbours. All `pairs` share it."""
    from recsys_spark.kernels import heap, sparse_top_k  # the driver need not import numba

    rest, is_graph = iter(pairs), measure.formula == Formula.GRAPH
    block, first_candidates = next(rest)
    rows, heaps = block.rows, heap.empty_heaps(block.rows.size, count)
    if is_graph:
        rows = rows._replace(ratings=rows.ratings * block.column_sizes**-GRAPH_COLUMN_POWER)
    itself = Seen(np.arange(rows.size + 1), block.first + np.arange(rows.size, dtype=np.int32))
    for candidates in chain([first_candidates], (each for _, each in rest)):
        sparse_top_k.offer_candidates(
            rows, block.totals, candidates, measure, itself, heaps, task_threads()
        )
    indptr, indices, scores = heap.to_lists(heaps)
    return [(block.first, Csr(indptr, indices, scores**GRAPH_POWER if is_graph else scores))]
