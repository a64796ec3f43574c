"""The catalogue's items that have no rating, and how a list finds those that suit a user.

They are ranked by their content's match with the user's items. They fill a short list, and the
rules `new_items_share`, `recent_releases_share` and `boost` insert them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.content import ItemContent
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.arrays import Doubles, Ints, Longs
from recsys_spark.models import content_tasks
from recsys_spark.models.base import Scorer
from recsys_spark.models.content_tasks import as_matrix
from recsys_spark.models.embedders import Embedder, pack_sparse

RECENT_DAYS = 7  # a release counts as new for so long, with or without ratings

make_scorer: Callable[[pa.RecordBatch], Scorer] = partial(content_tasks.limited_scorer, 2048)

_FLOOR = 0.01  # the most that an item scores for a user who shares nothing with it


class NewItems(NamedTuple):
    """What one list may do with the items that have no rating."""

    content: ItemContent
    eligible: Longs  # the positions in `content` of those that meet the list's conditions
    are_admitted: bool  # unless `min_item_ratings` asks for more than one
    fill: bool  # whether a list that is still short after the popular items goes on with them

    def embedder(self, data: Dataset) -> Embedder:
        return partial(content_tasks.profiles, as_matrix(self.content.vectors), data.neutral)

    def recent_releases(self, data: Dataset) -> Longs:
        """Returns the positions of the rated items that are recent, and of the eligible others."""
        is_recent = self.content.days_since_release(data.served_day) < RECENT_DAYS
        others = self.eligible[is_recent[self.eligible] & self.are_admitted]
        return np.append(np.flatnonzero(is_recent[: data.items.size]), others)

    def as_items(self, data: Dataset, positions: Longs, indices: Ints) -> pa.RecordBatch:
        """Returns items for `make_scorer`. Columns: index (ascending), popularity, features."""
        order, vectors = np.argsort(indices), as_matrix(self.content.vectors)
        popularity = self._match_with_everyone(data, positions[order])
        rows = content_tasks.item_embeddings(
            vectors, positions[order], np.ones(len(order)), _FLOOR * popularity
        )
        columns = {"popularity": (_FLOOR * popularity).astype("f4"), "features": pack_sparse(rows)}
        return pa.record_batch({"index": indices[order], **columns})

    def _match_with_everyone(self, data: Dataset, positions: Longs) -> Doubles:
        """Returns a number from 0.5 to 1, which grows with the popularity of the item's terms."""
        vectors, recent = as_matrix(self.content.vectors), data.stats["recent"].to_numpy()
        matches = vectors[positions] @ (np.maximum(recent, 0) @ vectors[: data.items.size])
        return 0.5 + 0.5 * matches / (matches.max(initial=0) or 1)
