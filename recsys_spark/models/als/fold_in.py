"""Solves the ALS equations for users while the item vectors stay fixed."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import History
from recsys_spark.engine import arrow
from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Csr, Objective, gramian
from recsys_spark.models.als.hyperparameters import stored_objective
from recsys_spark.models.base import Model
from recsys_spark.models.factors import FactorModel


class ItemSide:
    """A model's item vectors and objective, from which user vectors can be solved.

    `origin` is subtracted from each rating. A time-aware model is taken as of its run's date.
    """

    def __init__(self, vectors: Floats, objective: Objective, origin: float) -> None:
        self.vectors, self._objective, self._origin = vectors, objective, np.float32(origin)

    def solve(self, rows: Csr) -> Floats:
        """Returns the exact user vector for each row of ratings."""
        from recsys_spark.kernels.half_step import half_step  # numba is slow to import

        rows = rows._replace(ratings=rows.ratings - self._origin)
        return half_step(rows, self._sources, None, self._objective, "cholesky")[0]

    def embed(self, users: pa.RecordBatch) -> pa.Array:
        """The `Embedder` of histories."""
        return arrow.rows_as_lists(self.solve(Csr(*History.from_batch(users)[:3])))

    def contributions(self, items: Ints, ratings: Floats, target: int) -> tuple[Doubles, float]:
        """Returns each rating's contribution to the score of item `target`, and the bias part.

        The user vector is A⁻¹ Σ t y, over the ratings' targets t and item vectors y. So the score
        is a sum with one term for each rating.
        """
        objective, ratings, whole = self._objective, ratings - self._origin, self._sources.gramian
        equations = long_rows.partial_equations(self.vectors, items, ratings, objective)
        solved, _ = long_rows.solve(equations, whole, objective)
        matrix = long_rows.with_ridge(equations, whole, objective).matrix
        free = objective.free(len(whole))
        # The others are held at zero by the non-negativity bound.
        free = free[solved[free] > objective.bounds(len(whole))]
        pull, *_ = np.linalg.lstsq(matrix[np.ix_(free, free)], self.vectors[target, free], 1e-7)
        weights, targets, _ = objective.weights_and_targets(ratings)
        if objective.biases:
            targets = targets - weights * self.vectors[items, objective.biases.fixed]
        parts = targets * (self.vectors[np.ix_(items, free)] @ pull)
        baseline = solved @ self.vectors[target] - parts.sum() if objective.biases else 0.0
        return parts, float(baseline)

    @cached_property
    def _sources(self) -> FixedFactors:
        return FixedFactors(
            [self.vectors], gramian(self.vectors), len(self.vectors), self._objective, 1
        )

    @classmethod
    def from_model(cls, model: Model, data: Dataset) -> "ItemSide":
        """Collects every item's vector: 256 MB for a million at rank 64."""
        assert isinstance(model, FactorModel)
        objective, found = stored_objective(model.summary), model.collect_items()
        vectors = np.zeros(
            (data.items.size, model.width), np.float32
        )  # an earlier model lacks some
        vectors[found["index"].to_numpy()] = arrow.to_matrix(found["features"], model.width)
        return cls(vectors, objective, data.origin(objective.implicit))
