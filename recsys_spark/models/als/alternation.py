"""The ALS loop: solves items and users in turn, and frees the data of earlier iterations."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from recsys_spark.engine.base import Partitions, Records
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Loss, Objective, Solver, has_converged
from recsys_spark.models.als.blocks import InBlock, PartialEquations, Side, Solved
from recsys_spark.models.als.exchange import Factors, Supply, compute


class FactorOverflow(ValueError):
    pass


class Alternation:
    """Holds both sides' current factors, and advances them one iteration at a time."""

    def __init__(
        self,
        user_side: Side,
        item_side: Side,
        objective: Objective,
        solver: Solver,
        first: Partitions[Any],
        global_bias: float,
        first_are_items: bool = False,
    ) -> None:
        """`first` has each block's initial vectors, which are usually the users'."""
        self._user_side, self._item_side = user_side, item_side
        self._objective = objective
        self._solver = solver
        self.global_bias = global_bias
        self._retired: list[Factors] = []
        self.items = compute(item_side, first, checkpoint=True) if first_are_items else None
        if self.items:
            first = solve_side(user_side, self.items, None, objective, solver)
        self.users = compute(user_side, first)

    def iterations(
        self, most: int, tolerance: float | None, ratings: int, checkpoint_every: int = 0
    ) -> Iterator[tuple[float, float]]:
        """Trains until done, and yields each iteration's objective and the loss to report."""
        losses: list[float] = []
        while len(losses) < most and not has_converged(losses, tolerance):
            number = len(losses) + 1
            checkpoint = bool(checkpoint_every) and number % checkpoint_every == 0 and number < most
            whole, loss = self._iterate(ratings, checkpoint)
            if not math.isfinite(loss):
                raise FactorOverflow("the factors overflowed: scale the ratings, or lower alpha")
            losses.append(loss)
            yield whole, loss

    def _iterate(self, ratings: int, checkpoint: bool) -> tuple[float, float]:
        objective, solver = self._objective, self._solver
        for_items = objective.for_side(False, self.global_bias)
        solved = solve_side(self._item_side, self.users, self.items, for_items, solver)
        items = compute(self._item_side, solved, checkpoint)
        solved = solve_side(self._user_side, items, self.users, objective, solver)
        users = compute(self._user_side, solved, checkpoint)
        if objective.biases:
            self.global_bias = objective.biases.mean_item_bias(items.gramian)
        self._retire()
        before, self.users, self.items = self.users, users, items
        # Until a checkpoint, Spark may need the retired factors to recompute a lost block.
        if not (users.has_lineage or items.has_lineage):
            # Checkpointed items still carry the closure that computed them. It refers to the
            # previous users, and no task may refer to a shared value that is destroyed.
            self._destroy_retired(but=before if self._item_side.layout.shuffled else None)
        return objective.losses(items.loss, users.loss, ratings)

    def close(self) -> None:
        self._retire()
        self._destroy_retired()

    def _retire(self) -> None:
        for factors in filter(None, (self.users, self.items)):
            factors.retire()
            self._retired.append(factors)

    def _destroy_retired(self, but: Factors | None = None) -> None:
        for factors in self._retired:
            if factors is not but:
                factors.destroy()
        self._retired = [but] if but else []


def solve_side(
    side: Side, sources: Factors, previous: Factors | None, objective: Objective, solver: Solver
) -> Partitions[Any]:
    """Returns a `Solved` for each block of `side`, holding `sources` fixed."""
    inbox = sources.inbox(side.layout, objective)
    start = Supply([], lambda *_: None)
    if previous and objective.starts_from_previous(solver):
        start = previous.own()
    solve = partial(_solve_block, inbox.read, start.read, objective, solver)
    return side.in_blocks.map_blocks(solve, *inbox.partitions, *start.partitions)


def _solve_block(
    read_sources: Callable[[int, Records], FixedFactors],
    read_previous: Callable[[int, Records], Floats | None],
    objective: Objective,
    solver: Solver,
    block: int,
    records: Records,
) -> list[Solved]:
    from recsys_spark.kernels.half_step import half_step  # the driver need not import numba

    sources, previous = read_sources(block, records), read_previous(block, records)
    rows, days = records[InBlock][0]
    # When a fetch fails, Spark just ends the task's input. The kernels check no index.
    assert rows.indices.max(initial=-1) < sources.count, "some vectors did not arrive"
    vectors, loss = half_step(rows, sources, previous, objective, solver, task_threads(), days)
    for row, equations in _long_row_equations(records[PartialEquations]).items():
        vectors[row], row_loss = long_rows.solve(equations, sources.gramian, objective)
        loss = Loss.total([loss, row_loss])
    return [Solved(vectors, loss)]


def _long_row_equations(shares: list[PartialEquations]) -> dict[int, long_rows.Equations]:
    by_row = defaultdict(list)
    for share in sorted(shares, key=lambda share: share.source):
        by_row[share.row].append(share.equations)
    return {row: reduce(long_rows.Equations.plus, parts) for row, parts in by_row.items()}
