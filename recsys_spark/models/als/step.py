"""Runs one ALS half-step on Spark, for either side and either kind of exchange."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from pyspark import RDD

from recsys_spark.engine.spark.partitions import Records, per_block
from recsys_spark.engine.spark.resources import task_threads
from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Loss, Objective, Solver
from recsys_spark.models.als.blocks import Side
from recsys_spark.models.als.exchange import Factors, Supply
from recsys_spark.models.als.records import InBlock, PartialEquations, Solved


def solve_side(
    side: Side, sources: Factors, previous: Factors | None, objective: Objective, solver: Solver
) -> RDD[Any]:
    """Returns a lazy RDD with a `Solved` for each block of `side`, holding `sources` fixed."""
    inbox = sources.inbox(side.layout, objective)
    start = Supply([], lambda *_: None)
    if previous and objective.starts_from_previous(solver):
        start = previous.own()
    solve = partial(_solve_block, inbox.read, start.read, objective, solver)
    return per_block([side.in_blocks, *inbox.rdds, *start.rdds], solve)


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
