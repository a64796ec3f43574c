"""Detects a table of events that was passed in place of a users x items matrix."""

from typing import Any

import numpy as np
from scipy import sparse

_MOST_FIELDS = 30  # a data frame with more columns is taken to have one for each item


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
