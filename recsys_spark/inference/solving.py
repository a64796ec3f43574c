"""Solves the ALS equations for users while the item vectors stay fixed."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_spark.errors import ConfigError
from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Csr, Objective, gramian
from recsys_spark.models.als_options import objective_of

if TYPE_CHECKING:
    import pyarrow as pa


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

    def contributions(self, items: Ints, ratings: Floats, target: int) -> tuple[Doubles, float]:
        """Returns each rating's contribution to the score of item `target`, and the bias part.

        The user vector is A⁻¹ Σ t y, over the ratings' targets t and item vectors y. So the score
        is a sum with one term for each rating.
        """
        objective, ratings, whole = self._objective, ratings - self._origin, self._sources.gramian
        equations = long_rows.share_of(self.vectors, items, ratings, objective)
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
    def of(cls, features: "pa.Array", manifest: dict[str, Any]) -> "ItemSide":
        """Builds it from the item vectors, in index order, and the run's manifest."""
        vectors = features.flatten().to_numpy().reshape(len(features), -1)
        objective = objective_of(manifest["model"])
        return cls(vectors, objective, manifest["neutral_rating"] * objective.implicit)


def require_als(manifest: dict[str, Any]) -> None:
    from recsys_spark.config.model import names_of_models  # executors need not import pydantic
    from recsys_spark.models.registry import kind_of

    if "train" not in manifest["seconds"] or not kind_of(manifest["model"]).folds_in:
        raise ConfigError(
            f"Run {manifest['run_id']} has no trained {names_of_models('folds_in')} model, "
            "which this needs."
        )
