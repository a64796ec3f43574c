"""Trains ALS on a SciPy sparse matrix in one process, with the pipeline's kernels and no Spark."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from recsys_spark.kernels.objective import (
    Solver,
)
from recsys_spark.models.als.hyperparameters import BIAS_RIDGE, AlsOptions, Overrides
from recsys_spark.models.als.in_memory import InMemoryAls
from recsys_spark.models.als.matrix_model import MatrixModel, refuse_rows_of_events


def fit(
    ratings: sparse.sparray | sparse.spmatrix | ArrayLike,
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
    """Trains ALS on a users x items matrix.

    The keyword arguments mean what the config's keys of the same names mean. Where `rank`,
    `regularization` or `alpha` is None, it is chosen from the data.

    Args:
        ratings: A users x items matrix, in any form that `scipy.sparse.csr_array` accepts.
            Duplicate entries are summed. Values are not transformed or capped.
        feedback: "implicit" treats values as strengths of preference; "explicit" predicts them.
        rank: The number of latent factors.
        iterations: The most iterations to run.
        regularization: Lambda, the L2 penalty on the factors.
        regularization_scaling: "count" multiplies lambda by each user's or item's number of
            ratings, as MLlib does; "none" does not.
        alpha: For implicit feedback, a rating r has the confidence 1 + alpha |r|.
        solver: "cg" takes a few conjugate gradient steps; "cholesky" solves exactly.
        biases: Whether to fit global, user and item biases. By default, only if explicit.
        bias_regularization: The L2 penalty on the biases.
        nonnegative: Whether to constrain the factors to be at least zero.
        tolerance: Stops early once an iteration changes the loss by at most this fraction.
        seed: Seeds the initial factors.
        threads: The number of threads. By default, one for each core.

    Returns:
        A model with `user_factors`, `item_factors`, `losses`, the `settings` used, and the methods
        `predict` and `recommend`. The factors have a row for each user or item and `rank` columns,
        or two more with biases.

    Raises:
        ValueError: If an argument is invalid, `ratings` is empty, not finite or looks like a table
            of events, or the factors overflow.
    """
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


def _checked(ratings: sparse.sparray | sparse.spmatrix | ArrayLike) -> sparse.csr_array:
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
