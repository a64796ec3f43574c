"""ALS on a SciPy sparse matrix, on the pipeline's kernels and with no Spark."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.kernels.half_step import half_step
from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import (
    Objective,
    Rows,
    Solver,
    gramian,
    has_converged,
    initial_vectors,
)
from recsys_spark.kernels.sources import Sources
from recsys_spark.kernels.top_k import ItemVectors, top_k
from recsys_spark.models.defaults import BIAS_RIDGE, Given, Settings, Shape, by_rule, worth_probing
from recsys_spark.models.probing import improve
from recsys_spark.models.recipe import Recipe

_MOST_FIELDS = 30  # a data frame with more columns is taken to have one for each item


class FactorOverflow(ValueError):
    pass


@dataclass(frozen=True)
class MatrixModel:
    user_factors: Floats
    item_factors: Floats
    losses: list[float]  # per iteration; RMSE for explicit feedback
    settings: Settings

    def of_users(self, users: Any) -> "MatrixModel":
        """The model of these users alone, numbered in this order."""
        return replace(self, user_factors=self.user_factors[users])

    def predict(self, users: Any, items: Any) -> Floats:
        """The score of each pair of indices."""
        return np.einsum("ij,ij->i", self.user_factors[users], self.item_factors[items])

    def recommend(
        self, seen: Any = None, k: int = 100, threads: int | None = None
    ) -> tuple[list[Ints], list[Floats]]:
        """Each user's item indices and scores, best first, without the entries of `seen`."""
        shape = len(self.user_factors), len(self.item_factors)
        if not (isinstance(seen, np.ndarray) and seen.shape == shape):
            _refuse_rows_of_events("seen", seen)
        seen = sparse.csr_array(shape if seen is None else seen)
        if seen.shape != shape:
            raise ValueError(f"seen must have the shape {shape}, not {seen.shape}")
        if k < 1:
            raise ValueError("k must be at least 1")
        items = ItemVectors(np.arange(shape[1], dtype=np.int32), self.item_factors)
        left_out = Seen(seen.indptr.astype(np.int64), seen.indices)
        with threadpool_limits(1):
            lists = top_k(self.user_factors, items, left_out, k, threads or os.cpu_count() or 1)
        return np.split(lists.items, lists.starts[1:-1]), np.split(lists.scores, lists.starts[1:-1])


def fit(
    ratings: Any,
    *,
    feedback: Literal["implicit", "explicit"] = "implicit",
    rank: int | None = None,
    iterations: int = 10,
    regularization: float | None = None,
    regularization_scaling: Literal["count", "none"] = "count",
    alpha: float | None = None,
    solver: Solver = "cg",
    biases: bool | None = None,
    bias_regularization: float = BIAS_RIDGE,
    nonnegative: bool = False,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> MatrixModel:
    """Fit a users x items matrix. The arguments mean what the config's `model` keys mean."""
    _check_choice("feedback", feedback, "implicit", "explicit")
    _check_choice("regularization_scaling", regularization_scaling, "count", "none")
    _check_choice("solver", solver, "cg", "cholesky")
    if (
        min(1 if rank is None else rank, iterations) < 1
        or min(alpha or 0, regularization or 0, bias_regularization) < 0
    ):
        raise ValueError("rank and iterations must be positive; alpha and lambda not negative")
    matrix = _checked(ratings)
    biases = feedback == "explicit" if biases is None else biases
    recipe = Recipe(feedback, regularization_scaling, biases, bias_regularization, nonnegative)
    method = Method(recipe, seed, threads)
    settings = method.choose(matrix, Given(rank, alpha, regularization))
    return method.fit(matrix, settings, iterations, solver, tolerance)


@dataclass(frozen=True)
class Method:
    """What stays the same while settings are tried."""

    recipe: Recipe
    seed: int = 0
    threads: int | None = None

    def choose(self, matrix: Any, given: Given) -> Settings:
        users, items = matrix.shape
        shape = Shape(users, items, matrix.nnz, float(np.abs(matrix.data).mean()))
        rule = by_rule(shape, self.recipe.implicit, given)
        if not worth_probing(shape, self.recipe.implicit, given):
            return rule
        return self.probe(matrix, rule, given) or rule

    def probe(
        self, matrix: Any, rule: Settings, given: Given, kept: Settings | None = None
    ) -> Settings | None:
        """None if trying settings on the matrix says nothing."""
        implicit = self.recipe.implicit
        try:
            return improve(matrix, rule, set(given.unset(implicit)), implicit, self.fit, kept)
        except FactorOverflow:  # the fit itself will say so
            return None

    def fit(
        self,
        matrix: Any,
        settings: Settings,
        iterations: int = 10,
        solver: Solver = "cg",
        tolerance: float | None = None,
    ) -> MatrixModel:
        objective, cores = self.recipe.objective(settings), self.threads or os.cpu_count() or 1
        by_user, by_item = Rows.of(matrix), Rows.of(matrix.tocsc())

        def solve(rows: Rows, other: Floats, previous: Floats | None, side: Objective) -> Any:
            sources = Sources([other], gramian(other), len(other), side, cores)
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


def _checked(ratings: Any) -> Any:
    _refuse_rows_of_events("ratings", ratings)
    matrix = sparse.csr_array(ratings, dtype=np.float32)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not matrix.nnz or not np.isfinite(matrix.data).all():
        raise ValueError("ratings must hold at least one entry, and no NaN or infinity")
    return matrix


def _refuse_rows_of_events(name: str, table: Any) -> None:
    """SciPy would read rows of user, item and quantity as a matrix of three items."""
    if _has_field_names(table) or _starts_with_ids(table):
        raise ValueError(
            f"{name} must be a users x items matrix, and this looks like a row for each event. "
            "Number the ids with pandas.factorize, and pass "
            "scipy.sparse.coo_array((quantities, (users, items))). "
            "If it is such a matrix already, pass scipy.sparse.csr_array of it."
        )


def _has_field_names(table: Any) -> bool:
    """A data frame with a few columns named in text. A pivoted one also names the axis."""
    columns = getattr(table, "columns", ())
    named = any(isinstance(column, str) for column in columns)
    return named and len(columns) <= _MOST_FIELDS and getattr(columns, "name", None) is None


def _starts_with_ids(table: Any) -> bool:
    """A long, narrow array whose first two columns could be a user and an item."""
    if sparse.issparse(table) or isinstance(table, tuple):
        return False
    if getattr(getattr(table, "columns", None), "name", None) is not None:
        return False
    array = np.asarray(table)
    if array.ndim != 2 or not 2 <= array.shape[1] <= 4 < len(array):
        return False
    if array.dtype.kind not in "biuf":
        return True
    ids, values = array[:, :2].astype(float), array[:, 2:]
    if (ids != np.floor(ids)).any() or ids.max() <= 1:
        return False
    # A matrix of stars has few distinct values, and zeros for what was not rated.
    return len(np.unique(ids)) > 11 or bool(values.all())


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
