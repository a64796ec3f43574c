"""ALS on a SciPy matrix in one process, by the same kernels as the blocked ALS."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.half_step import half_step
from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import (
    Csr,
    Loss,
    Objective,
    Solver,
    gramian,
    has_converged,
    initial_vectors,
)
from recsys_spark.kernels.top_k import ItemVectors, top_k
from recsys_spark.models.als_options import AlsOptions
from recsys_spark.models.auto_tuning import improve
from recsys_spark.models.defaults import (
    Hyperparameters,
    Overrides,
    Shape,
    by_rule,
    worth_auto_tuning,
)
from recsys_spark.models.matrix_checks import refuse_rows_of_events


class FactorOverflow(ValueError):
    pass


@dataclass(frozen=True)
class MatrixModel:
    """A model trained in memory. Each factor matrix has a row for each user or item index."""

    user_factors: Floats
    item_factors: Floats
    losses: list[float]  # per iteration; RMSE for explicit feedback
    settings: Hyperparameters

    def of_users(self, users: NDArray[np.integer] | list[int]) -> "MatrixModel":
        """Returns the model of only these user indices, renumbered from 0 in the given order."""
        return replace(self, user_factors=self.user_factors[users])

    def predict(
        self, users: NDArray[np.integer] | list[int], items: NDArray[np.integer] | list[int]
    ) -> Floats:
        """Returns the score of each pair (users[i], items[i]), given two sequences of indices."""
        return np.einsum("ij,ij->i", self.user_factors[users], self.item_factors[items])

    def recommend(
        self,
        seen: Any = None,
        k: int = 100,
        threads: int | None = None,
    ) -> tuple[list[Ints], list[Floats]]:
        """Finds each user's top-K items.

        Args:
            seen: A users x items matrix, such as the training one, whose entries are left out.
            k: The most items in a list.
            threads: The number of threads. By default, one for each core.

        Returns:
            Two lists with an array for each user: item indices, best first, and their scores.
        """
        shape = len(self.user_factors), len(self.item_factors)
        if not (isinstance(seen, np.ndarray) and seen.shape == shape):
            refuse_rows_of_events("seen", seen)
        seen = sparse.csr_array(shape if seen is None else seen)
        if seen.shape != shape:
            raise ValueError(f"seen must have the shape {shape}, not {seen.shape}")
        if k < 1:
            raise ValueError("k must be at least 1")
        items = ItemVectors(np.arange(shape[1], dtype=np.int32), self.item_factors)
        left_out = Seen(seen.indptr.astype(np.int64), seen.indices)
        with threadpool_limits(1):
            lists = top_k(self.user_factors, items, left_out, k, threads or os.cpu_count() or 1)
        return np.split(lists.items, lists.indptr[1:-1]), np.split(lists.scores, lists.indptr[1:-1])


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
        objective, cores = self.options.objective(settings), self.threads or os.cpu_count() or 1
        by_user, by_item = Csr.of(matrix), Csr.of(matrix.tocsc())

        def solve(
            rows: Csr, other: Floats, previous: Floats | None, side: Objective
        ) -> tuple[Floats, Loss]:
            sources = FixedFactors([other], gramian(other), len(other), side, cores)
            return half_step(rows, sources, previous, side, solver, cores)

        first = initial_vectors(np.arange(by_user.size), settings.rank, self.seed)
        users, items = objective.first_user_vectors(first), None
        mean = 0.0 if objective.implicit else float(matrix.data.mean())
        losses: list[float] = []
        with threadpool_limits(1):  # the kernels' threads each call BLAS
            while len(losses) < iterations and not has_converged(losses, tolerance):
                items, item_loss = solve(by_item, users, items, objective.of_side(False, mean))
                users, user_loss = solve(by_user, items, users, objective)
                losses.append(objective.losses(item_loss, user_loss, matrix.nnz)[1])
                if not np.isfinite(losses[-1]):
                    raise FactorOverflow(
                        "the factors overflowed: scale the ratings, or lower alpha"
                    )
                if objective.biases:
                    mean = objective.biases.mean_item_bias(gramian(items))
        assert items is not None
        return MatrixModel(users, items, losses, settings)
