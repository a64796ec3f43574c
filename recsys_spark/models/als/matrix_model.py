"""The model that `matrix.fit` returns, and the check that its input is a matrix."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from recsys_spark.engine.threads import task_threads, using_threads
from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.top_k import ItemVectors, top_k
from recsys_spark.models.als.hyperparameters import Hyperparameters

_MOST_FIELDS = 30  # a data frame with more columns is taken to have one for each item


@dataclass(frozen=True)
class MatrixModel:
    """A model trained in memory. Each factor matrix has a row for each user or item index."""

    user_factors: Floats
    item_factors: Floats
    losses: list[float]  # per iteration; RMSE for explicit feedback
    settings: Hyperparameters

    def for_users(self, users: NDArray[np.integer] | list[int]) -> "MatrixModel":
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
        left_out = Ragged(seen.indptr.astype(np.int64), seen.indices)
        with using_threads(threads or os.cpu_count() or 1):
            lists = top_k(self.user_factors, items, left_out, k, task_threads())
        return np.split(lists.items, lists.indptr[1:-1]), np.split(lists.scores, lists.indptr[1:-1])


def refuse_rows_of_events(name: str, table: Any) -> None:
    """Raises ValueError if `table`, the argument called `name`, seems to have a row per event.

    SciPy would read rows of user, item and quantity as a matrix of three items.
    """
    if _has_field_names(table) or _starts_with_ids(table):
        raise ValueError(
            f"{name} must be a users x items matrix, and this looks like a row for each event. "
            "Number the ids with pandas.factorize, and pass "
            "scipy.sparse.coo_array((quantities, (users, items))). "
            "If it is such a matrix already, pass scipy.sparse.csr_array of it."
        )


def _has_field_names(table: Any) -> bool:
    """Detects a data frame with a few text-named columns. A pivot table names its column axis."""
    columns = getattr(table, "columns", ())
    named = any(isinstance(column, str) for column in columns)
    return named and len(columns) <= _MOST_FIELDS and getattr(columns, "name", None) is None


def _starts_with_ids(table: Any) -> bool:
    """Detects a long, narrow array whose first two columns could be user and item ids."""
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
