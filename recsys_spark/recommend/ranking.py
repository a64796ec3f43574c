"""Ranks a set of items for a batch of users: by the model, and then by popularity."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.arrays import Ints, Longs, positions_in
from recsys_spark.kernels.lists import Lists, Seen, joined, taken
from recsys_spark.models.base import Ranker


class Ranking:
    def __init__(self, items: Any, make_ranker: Callable[[Any], Ranker]) -> None:
        """`items` has index (ascending), popularity and features."""
        self._items, self._make_ranker = items, make_ranker

    @cached_property
    def ranker(self) -> Ranker:
        return self._make_ranker(self._items)

    def best(self, features: Any, seen: Seen, k: int, fill: bool) -> tuple[Lists, Longs]:
        """The lists, and how many at the head of each are the model's."""
        lists = self.ranker.best(features, seen, k)
        learned = np.diff(lists.starts)
        if fill and (learned < k).any():
            popular = self._popular(learned < k, joined(seen, lists), k)
            lists = joined(lists, taken(popular, k - learned))
        return lists, learned

    @cached_property
    def _popular(self) -> Callable[[Any, Seen, int], Lists]:
        """Popularity is a model of rank 1, in which each user who wants a list has the vector 1."""
        from recsys_spark.kernels.top_k import ItemVectors, top_k  # not for the driver: numba

        popularity = self._items["popularity"].to_numpy()[:, None]
        items = ItemVectors(self._items["index"].to_numpy(), popularity)
        return lambda wanted, seen, k: top_k(wanted[:, None].astype(np.float32), items, seen, k)


class Few:
    """A few items of many. They are numbered anew, since a ranker has a slot for every index."""

    def __init__(self, items: Any, make_ranker: Callable[[Any], Ranker]) -> None:
        self.indices: Ints = items["index"].to_numpy()
        columns = {name: items[name] for name in ("popularity", "features")}
        numbers = pa.array(np.arange(len(items), dtype=np.int32))
        self._ranking = Ranking(pa.record_batch({"index": numbers, **columns}), make_ranker)

    def best(self, features: Any, seen: Seen, k: int, fill: bool) -> Lists:
        positions = positions_in(self.indices, seen.items)
        positions[positions < 0] = len(self.indices)
        lists, _ = self._ranking.best(features, Seen(seen.starts, positions), k, fill)
        return lists._replace(items=self.indices[lists.items])
