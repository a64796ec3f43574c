"""Moves one side's vectors to the other side's blocks, shared whole or by shuffle.

SharedFactors and ShuffledFactors each hold one half-step's result, and have the same methods:

    inbox    supplies the vectors to the next half-step, as its fixed factors
    own      supplies them to the half-step after that, as its starting point
    table    returns them as a table with the columns index and features
    retire   drops the cached copies, which Spark can still restore
    destroy  frees the rest, once no lineage refers to them
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Partitions, Records, Shared, Table
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Loss, Objective, gramian
from recsys_spark.models.als.blocks import OutBlock, PartialEquations, Side, Solved, Vectors
from recsys_spark.models.als.layout import BlockLayout
from recsys_spark.models.factors import EMBEDDINGS

_ROWS_PER_BATCH = 10_000


class Supply(NamedTuple):
    """The partitions that a task needs, and a function that reads the vectors inside that task."""

    partitions: list[Partitions[Any]]
    read: Callable[[int, Records], Any]


class _WholeSide:
    """A side's shared vectors. A worker keeps them between tasks, so it rotates them once."""

    def __init__(self, parts: list[Floats]) -> None:
        self.parts = parts
        self._sources: dict[Objective, FixedFactors] = {}

    @cached_property
    def gramian(self) -> Doubles:
        return gramian(*self.parts)

    def sources(self, objective: Objective) -> FixedFactors:
        if objective not in self._sources:
            size = sum(map(len, self.parts))
            self._sources[objective] = FixedFactors(
                self.parts, self.gramian, size, objective, task_threads()
            )
        return self._sources[objective]


class SharedFactors:
    """Factors that are collected to the driver and shared whole with every task."""

    has_lineage = False

    def __init__(self, side: Side, solved: Partitions[Any], arrays: ArrayFolder) -> None:
        self._arrays = arrays
        blocks = solved.collect()
        self._layout, self._engine = side.layout, solved.engine
        self.loss = Loss.total([block.loss for block in blocks])
        whole = _WholeSide([block.vectors for block in blocks])
        self._whole = solved.engine.share(whole)

    @property
    def gramian(self) -> Doubles:
        return self._whole.value.gramian

    def inbox(self, destination: BlockLayout, objective: Objective) -> Supply:
        whole = self._whole
        return Supply([], lambda block, records: whole.value.sources(objective))

    def own(self) -> Supply:
        whole = self._whole
        return Supply([], lambda block, records: whole.value.parts[block])

    def table(self) -> Table:
        blocks = self._engine.partitions(range(self._layout.blocks))
        batches = blocks.flat_map(partial(_listed, self._whole, self._layout))
        return self._engine.from_batches(batches, EMBEDDINGS)

    def matrix(self) -> Floats:
        return np.concatenate(self._whole.value.parts)

    def retire(self) -> None:
        self._whole.unpersist()

    def destroy(self) -> None:
        self._whole.destroy()
        self._arrays.remove()


class ShuffledFactors:
    """Factors that stay on executors and are routed by the out-blocks.

    Only Y'Y and the loss reach the driver.
    """

    def __init__(
        self, side: Side, solved: Partitions[Any], arrays: ArrayFolder, checkpoint: bool
    ) -> None:
        self._arrays = arrays
        self._side = side
        self._solved = solved.keep()
        self._shuffles: list[Partitions[Any]] = []
        self.has_lineage = not checkpoint
        if checkpoint:
            solved.checkpoint()
        totals = solved.map(lambda block: (gramian(block.vectors), block.loss))
        self.gramian, self.loss = totals.reduce(
            lambda a, b: (a[0] + b[0], Loss.total([a[1], b[1]])), (np.zeros(1), Loss(0.0, 0.0))
        )

    def inbox(self, destination: BlockLayout, objective: Objective) -> Supply:
        assert self._side.out_blocks
        messages = self._side.out_blocks.map_blocks(partial(_messages, objective), self._solved)
        self._shuffles.append(messages.shuffle(destination.blocks))
        return Supply(
            self._shuffles[-1:], partial(_received, self.gramian, self._side.layout.size, objective)
        )

    def own(self) -> Supply:
        return Supply([self._solved], lambda block, records: records[Solved][0].vectors)

    def table(self) -> Table:
        layout = self._side.layout
        batches = self._solved.map_blocks(
            lambda block, records: _batches(layout, block, records[Solved][0].vectors)
        )
        return batches.engine.from_batches(batches, EMBEDDINGS)

    def retire(self) -> None:
        self._solved.release()

    def destroy(self) -> None:
        for shuffle in self._shuffles:
            shuffle.discard()
        self._arrays.remove()


Factors = SharedFactors | ShuffledFactors


def compute(side: Side, solved: Partitions[Any], checkpoint: bool = False) -> Factors:
    """Runs the half-step that defines `solved`, and keeps the result for the side's exchange."""
    arrays = side.arrays.new_child()
    solved = solved.map_blocks(partial(_put_in, arrays))
    if side.layout.shuffled:
        return ShuffledFactors(side, solved, arrays, checkpoint)
    return SharedFactors(side, solved, arrays)


def _put_in(arrays: ArrayFolder, _: int, records: Records) -> list[Solved]:
    return [solved._replace(vectors=arrays.put(solved.vectors)) for solved in records[Solved]]


def _messages(
    objective: Objective, block: int, records: Records
) -> Iterator[tuple[int, Vectors | PartialEquations]]:
    vectors = records[Solved][0].vectors
    for entry in records[OutBlock][0].entries:
        yield entry.destination, entry.message(block, vectors, objective)


def _received(
    gramian: Doubles, size: int, objective: Objective, _: int, records: Records
) -> FixedFactors:
    messages = sorted(records.pop(Vectors, []), key=lambda message: message.source)
    parts = [message.vectors for message in messages]
    return FixedFactors(parts, gramian, size, objective, task_threads())


def _listed(whole: Shared[_WholeSide], layout: BlockLayout, block: int) -> Iterator[pa.RecordBatch]:
    return _batches(layout, block, whole.value.parts[block])


def _batches(layout: BlockLayout, block: int, vectors: Floats) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(vectors), _ROWS_PER_BATCH):
        part = vectors[start : start + _ROWS_PER_BATCH]
        indices = (layout.bounds[block] + start + np.arange(len(part))).astype(np.int32)
        yield pa.record_batch({"index": indices, "features": arrow.rows_as_lists(part)})
