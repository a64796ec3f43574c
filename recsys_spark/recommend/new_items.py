"""The catalogue's items that have no rating, and how a list finds those that suit a user.

They are ranked by their content: its match with the user's items, times the popularity that it
predicts. They fill a short list, and the rules `new_items_share`, `recent_releases_share` and
`boost` insert them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse.linalg import lsqr

from recsys_spark.dataset.content import ItemContent
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.arrays import Doubles, Ints, Longs
from recsys_spark.models import content_tasks
from recsys_spark.models.base import Scorer
from recsys_spark.models.content_tasks import LASTING_TASTES, as_matrix, profiles
from recsys_spark.models.embedders import Embedder, pack_sparse

RECENT_DAYS = 7  # a release counts as new for so long, with or without ratings

_ITEMS_OF_A_TERM = 1024

make_scorer: Callable[[pa.RecordBatch], Scorer] = partial(
    content_tasks.limited_scorer, _ITEMS_OF_A_TERM
)

_FLOOR = 0.001  # the match of an item with a user who shares nothing with it
_MOST_FITTED_ITEMS, _ITERATIONS, _DAMPING = 100_000, 20, 2.5
_POWER_OF_POPULARITY = 0.6  # since it is only predicted


class NewItems(NamedTuple):
    """What one list may do with the items that have no rating."""

    content: ItemContent
    eligible: Longs  # the positions in `content` of those that meet the list's conditions
    are_admitted: bool  # unless `min_item_ratings` asks for more than one
    fill: bool  # whether a list that is still short after the popular items goes on with them

    def embedder(self, data: Dataset) -> Embedder:
        return partial(profiles, LASTING_TASTES, as_matrix(self.content.vectors), data.neutral)

    def recent_releases(self, data: Dataset) -> Longs:
        """Returns the positions of the rated items that are recent, and of the eligible others."""
        is_recent = self.content.days_since_release(data.served_day) < RECENT_DAYS
        others = self.eligible[is_recent[self.eligible] & self.are_admitted]
        return np.append(np.flatnonzero(is_recent[: data.items.size]), others)

    def predicted_popularity(self, data: Dataset) -> Doubles:
        """Returns a weight for each eligible item by how popular it will be. A usual one has 1.

        It comes from a ridge regression of the rated items' log counts on their terms.
        """
        vectors = as_matrix(self.content.vectors)
        fitted = np.arange(0, data.items.size, data.items.size // _MOST_FITTED_ITEMS + 1)
        terms, logs = vectors[fitted].sqrt().astype(np.float64), np.log1p(data.item_counts[fitted])
        weights = lsqr(terms, logs - logs.mean(), damp=_DAMPING, iter_lim=_ITERATIONS)[0]
        return np.exp(vectors[self.eligible].sqrt() @ weights) ** _POWER_OF_POPULARITY

    def as_items(self, positions: Longs, indices: Ints, scales: Doubles) -> pa.RecordBatch:
        """Returns items for `make_scorer`. Columns: index (ascending), popularity, features."""
        order, vectors = np.argsort(indices), as_matrix(self.content.vectors)
        scales, floors = scales[order], np.full(len(order), _FLOOR)
        rows = content_tasks.item_embeddings(vectors, positions[order], scales, floors)
        columns = {"popularity": (floors * scales).astype("f4"), "features": pack_sparse(rows)}
        return pa.record_batch({"index": indices[order], **columns})
