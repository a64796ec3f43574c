"""Step 1: retrieves each user's best unseen items, from the model and from popularity."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.kernels.item_filter import ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged
from recsys_spark.models.base import Scorer


class CandidateSources:
    """Retrieves candidates from a set of items, building each scorer on first use."""

    def __init__(
        self, items: pa.RecordBatch, make_scorer: Callable[[pa.RecordBatch], Scorer]
    ) -> None:
        """`items` has the columns index (ascending), popularity and features."""
        self._items, self._make_scorer = items, make_scorer

    @cached_property
    def scorer(self) -> Scorer:
        return self._make_scorer(self._items)

    def from_model(self, embeddings: pa.Array, seen: Ragged, k: int, only: ItemFilter) -> Lists:
        if not self._items:
            return _nothing(len(embeddings))
        return self.scorer.top_k(embeddings, seen, k, only)

    def popular(self, wanted: NDArray[np.bool_], seen: Ragged, k: int, only: ItemFilter) -> Lists:
        """Returns the most popular unseen items for `wanted` users. Others get empty lists."""
        return self._popular(wanted, seen, k, only) if self._items else _nothing(len(wanted))

    @cached_property
    def _popular(self) -> Callable[[NDArray[np.bool_], Ragged, int, ItemFilter], Lists]:
        """Ranks by popularity as a rank-1 model, in which each wanted user's embedding is 1."""
        from recsys_spark.kernels.top_k import ItemVectors, top_k  # the driver need not load numba

        popularity = self._items["popularity"].to_numpy()[:, None]
        items = ItemVectors(self._items["index"].to_numpy(), popularity)
        return lambda wanted, seen, k, only: top_k(
            wanted[:, None].astype(np.float32), items, seen, k, only=only
        )


def _nothing(users: int) -> Lists:
    return Lists(*Ragged.nothing(users), np.empty(0, np.float32))
