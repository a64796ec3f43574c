"""Functions that compute users' embeddings from a batch of their histories, in tasks.

A model that has one needs no table of users to make lists, which spares the ranker a join.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import NOT_FOR_TRAINING, History, rated_users
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Schema, Shared, Table
from recsys_spark.kernels.objective import Csr

Embedder = Callable[[pa.RecordBatch], pa.Array]

_ENTRY = np.dtype([("index", "<i4"), ("value", "<f4")])
_LATEST_ITEMS = 50
_DECAY_STEPS, _OLD_WEIGHT = 2, 0.03  # the k-th latest item weighs exp(-k / 2) + 0.03


def own_ratings(
    origin: float, half_life_days: float | None, users: pa.RecordBatch, latest: int | None = None
) -> pa.Array:
    """Each user's ratings less `origin`, decayed by how long before their last one they were.

    With `latest`, only so many count.
    """
    history = History.from_batch(users)
    history = history.where(history.steps_back() < latest) if latest else history
    values = history.ratings - np.float32(origin)
    if half_life_days and history.days is not None:
        ages = history.days[history.indptr[1:][history.owners()] - 1] - history.days
        values = values * np.exp2(-ages / half_life_days)
    return pack_sparse(Csr(history.indptr, history.items, values))


def latest_items(origin: float, users: pa.RecordBatch) -> pa.Array:
    """Each user's latest liked items, with weights that fall with each step back."""
    liked = History.from_batch(users).liked(origin)
    latest = liked.where(liked.steps_back() < _LATEST_ITEMS)
    weights = np.exp(-latest.steps_back() / _DECAY_STEPS) + _OLD_WEIGHT
    return pack_sparse(Csr(latest.indptr, latest.items, weights.astype(np.float32)))


def ones(users: pa.RecordBatch) -> pa.Array:
    """The dense embedding [1], for a model that scores items alike for everyone."""
    return arrow.rows_as_lists(np.ones((len(users), 1), np.float32))


def nothing(kind: pa.DataType, users: pa.RecordBatch) -> pa.Array:
    """No embedding for any user."""
    return pa.nulls(len(users), kind)


def column(name: str, users: pa.RecordBatch) -> pa.Array:
    """Embeddings that were joined to the histories."""
    return users[name]


def embed_users(embed: Embedder, data: Dataset, schema: Schema) -> Table:
    """Returns every rated user's embedding. Columns: index, features."""
    histories = rated_users(data.histories).drop(*NOT_FOR_TRAINING)
    return histories.map(partial(_embedded, embed), schema)


def _embedded(embed: Embedder, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [pa.record_batch({"index": users["index"], "features": embed(users)})]


def by_shared(embed: Shared[Embedder], users: pa.RecordBatch) -> pa.Array:
    """For an embedder that holds much data."""
    return embed.value(users)


def pack_sparse(rows: Csr) -> pa.Array:
    """Packs CSR rows into a `features` column."""
    entries = np.empty(len(rows.indices), _ENTRY)
    entries["index"], entries["value"] = rows.indices, rows.ratings
    return arrow.pack_cells(rows.indptr, entries)


def unpack_sparse(features: pa.Array) -> Csr:
    """Unpacks a `features` column into CSR rows. A null cell becomes an empty row."""
    indptr, entries = arrow.unpack_cells(features.fill_null(b""), _ENTRY)
    return Csr(indptr, entries["index"].copy(), entries["value"].copy())
