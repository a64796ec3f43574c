"""Functions that compute users' embeddings from a batch of their histories, in tasks.

A model that has one needs no table of users to make lists, which spares the ranker a join.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.histories import History
from recsys_spark.engine import arrow
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.sparse import cells_of

Embedder = Callable[[pa.RecordBatch], pa.Array]

_LATEST_ITEMS = 50
_STEPS_TO_FADE, _OLD_WEIGHT = 2, 0.03  # the k-th latest item weighs exp(-k / 2) + 0.03


def own_ratings(origin: float, half_life_days: float | None, users: pa.RecordBatch) -> pa.Array:
    """Each user's ratings less `origin`, faded by how long before their last rating they were."""
    history = History.of(users)
    values = history.ratings - np.float32(origin)
    if half_life_days and history.days is not None:
        ages = history.days[history.indptr[1:][history.owners()] - 1] - history.days
        values = values * np.exp2(-ages / half_life_days)
    return cells_of(Csr(history.indptr, history.items, values))


def latest_items(origin: float, users: pa.RecordBatch) -> pa.Array:
    """Each user's latest liked items, with weights that fall with each step back."""
    liked = History.of(users).liked(origin)
    latest = liked.where(liked.steps_back() < _LATEST_ITEMS)
    weights = np.exp(-latest.steps_back() / _STEPS_TO_FADE) + _OLD_WEIGHT
    return cells_of(Csr(latest.indptr, latest.items, weights.astype(np.float32)))


def ones(users: pa.RecordBatch) -> pa.Array:
    """The dense embedding [1], for a model that scores items alike for everyone."""
    return arrow.rows_as_lists(np.ones((len(users), 1), np.float32))


def column(name: str, users: pa.RecordBatch) -> pa.Array:
    """Embeddings that were joined to the histories."""
    return users[name]


def embedded(embed: Embedder, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Columns: index, features."""
    return [pa.record_batch({"index": users["index"], "features": embed(users)})]
