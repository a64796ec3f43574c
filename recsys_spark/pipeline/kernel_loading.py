"""Runs each kernel once on a single rating, so that numba compiles or loads it."""

from typing import Any

import numpy as np

from recsys_spark.kernels.objective import Csr, Objective, Solver, gramian


def load_top_k(batch: Any) -> list[Any]:
    from recsys_spark.kernels.lists import Seen
    from recsys_spark.kernels.top_k import ItemVectors, top_k

    one = np.ones((1, 1), np.float32)
    top_k(one, ItemVectors(np.zeros(1, np.int32), one), Seen.nothing(1), 1)
    return [batch]


def load_solver(solver: Solver, _: Any) -> None:
    import recsys_spark.models.als.blocks  # noqa: F401
    from recsys_spark.kernels.fixed_factors import FixedFactors
    from recsys_spark.kernels.half_step import half_step

    one = np.ones((1, 1), np.float32)
    rows = Csr(np.arange(2), np.zeros(1, np.int32), one[0])
    objective = Objective(True, 1.0)
    half_step(rows, FixedFactors([one], gramian(one), 1, objective, 1), None, objective, solver)
