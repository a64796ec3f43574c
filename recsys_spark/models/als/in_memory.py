"""ALS on a SciPy matrix in one process, by the same loop as the blocked ALS, with one block."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from recsys_spark.dataset.dataset import Shape
from recsys_spark.engine.base import Partitions
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.objective import (
    Csr,
    Loss,
    Solver,
    initial_vectors,
)
from recsys_spark.models.als.alternation import Alternation, FactorOverflow
from recsys_spark.models.als.auto_tuning import improve
from recsys_spark.models.als.blocks import InBlock, Side, Solved
from recsys_spark.models.als.exchange import SharedFactors
from recsys_spark.models.als.hyperparameters import (
    AlsOptions,
    Hyperparameters,
    Overrides,
    by_rule,
    worth_auto_tuning,
)
from recsys_spark.models.als.layout import BlockLayout
from recsys_spark.models.als.matrix_model import MatrixModel


@dataclass(frozen=True)
class InMemoryAls:
    """An in-memory ALS trainer, with the options that stay fixed during auto-tuning."""

    options: AlsOptions
    seed: int = 0
    threads: int | None = None

    def choose(self, matrix: sparse.csr_array, given: Overrides) -> Hyperparameters:
        """Fills in the hyperparameters that `given` lacks, by auto-tuning or the default rule."""
        users, items = matrix.shape
        shape = Shape(users, items, matrix.nnz, float(np.abs(matrix.data).mean()))
        rule = by_rule(shape, self.options.implicit, given)
        if not worth_auto_tuning(shape, self.options.implicit, given):
            return rule
        return self.auto_tune(matrix, rule, given) or rule

    def auto_tune(
        self,
        matrix: sparse.csr_array,
        rule: Hyperparameters,
        given: Overrides,
        kept: Hyperparameters | None = None,
    ) -> Hyperparameters | None:
        """Auto-tunes from `rule`. Returns None if ratings are too few or the factors overflow."""
        implicit = self.options.implicit
        try:
            return improve(matrix, rule, set(given.unset(implicit)), implicit, self.fit, kept)
        except FactorOverflow:  # the final fit will report it
            return None

    def fit(
        self,
        matrix: sparse.csr_array,
        settings: Hyperparameters,
        iterations: int = 10,
        solver: Solver = "cg",
        tolerance: float | None = None,
    ) -> MatrixModel:
        objective, engine = self.options.objective(settings), InProcess(threads=self.threads)

        def one_block(value: object) -> Partitions[Any]:
            return engine.partitions([(0, value)]).shuffle(1)

        def side(rows: Csr) -> Side:
            layout = BlockLayout(np.array([0, rows.size]), shuffled=False)
            return Side(layout, one_block(InBlock(rows)), engine.arrays())

        vectors = initial_vectors(np.arange(matrix.shape[0]), settings.rank, self.seed)
        first = one_block(Solved(objective.first_user_vectors(vectors), Loss(0.0, 0.0)))
        mean = 0.0 if objective.implicit else float(matrix.data.mean())
        users, items = side(Csr.from_scipy(matrix)), side(Csr.from_scipy(matrix.tocsc()))
        state = Alternation(users, items, objective, solver, first, mean)
        losses = [loss for _, loss in state.iterations(iterations, tolerance, matrix.nnz)]
        assert isinstance(state.users, SharedFactors) and isinstance(state.items, SharedFactors)
        return MatrixModel(state.users.matrix(), state.items.matrix(), losses, settings)
