"""ALS on a SciPy sparse matrix, on the pipeline's kernels and with no Spark."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from recsys_spark.kernels.objective import (
    Solver,
)
from recsys_spark.models.als_options import AlsOptions
from recsys_spark.models.defaults import BIAS_RIDGE, Overrides
from recsys_spark.models.event_tables import refuse_rows_of_events
from recsys_spark.models.in_memory import InMemoryAls, MatrixModel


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
    options = AlsOptions(feedback, regularization_scaling, biases, bias_regularization, nonnegative)
    method = InMemoryAls(options, seed, threads)
    settings = method.choose(matrix, Overrides(rank, alpha, regularization))
    return method.fit(matrix, settings, iterations, solver, tolerance)


def _checked(ratings: Any) -> Any:
    refuse_rows_of_events("ratings", ratings)
    matrix = sparse.csr_array(ratings, dtype=np.float32)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not matrix.nnz or not np.isfinite(matrix.data).all():
        raise ValueError("ratings must hold at least one entry, and no NaN or infinity")
    return matrix


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
