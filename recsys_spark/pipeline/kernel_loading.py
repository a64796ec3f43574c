"""Runs each kernel once on a single rating, so that numba compiles or loads it."""

from importlib import import_module

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.objective import Csr, Objective, Solver, gramian


def load_kernels(solver: Solver) -> None:
    from recsys_spark.kernels.fixed_factors import FixedFactors
    from recsys_spark.kernels.half_step import half_step
    from recsys_spark.kernels.hashing import xxhash64
    from recsys_spark.kernels.lists import Ragged
    from recsys_spark.kernels.top_k import ItemVectors, top_k

    one, objective = np.ones((1, 1), np.float32), Objective(True, 1.0)
    rows = Csr(np.arange(2), np.zeros(1, np.int32), one[0])
    half_step(rows, FixedFactors([one], gramian(one), 1, objective, 1), None, objective, solver)
    xxhash64(pa.array([""]))
    top_k(one, ItemVectors(np.zeros(1, np.int32), one), Ragged.nothing(1), 1)


def load_in_worker(solver: Solver) -> None:
    """Also imports the libraries that a worker's first tasks would wait for."""
    for name in ("pandas", "recsys_spark.dataset.event_tables", "recsys_spark.models.als.blocks"):
        import_module(name)
    load_kernels(solver)
