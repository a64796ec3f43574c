"""Moves down the items that a user was shown again and again without a click."""

from typing import NamedTuple

import numpy as np

from recsys_spark.impressions.shown import Shown
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Lookup, Seen, owners_of, ranks_of, where
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch

_RANK_OFFSET = 10  # as in the ranker's reciprocal ranks
_MOST_DOUBLINGS = 100


class Ignored(NamedTuple):
    """The items that each user has ignored, and how often their rank + 10 doubles for it."""

    items: Seen
    doublings: Floats

    @classmethod
    def of(cls, users: UserBatch, sink_after: float) -> "Ignored | None":
        if not (sink_after and (shown := Shown.of(users.table))):
            return None
        sinks = (shown.clicks == 0) & (shown.exposure > sink_after)
        doublings = np.minimum(shown.exposure[sinks] / sink_after - 1, _MOST_DOUBLINGS)
        return cls(where(shown.items, sinks), doublings)

    def depth(self, k: int) -> int:
        """How long the lists must be for `sunk` to give what it would give with every item."""
        return k + int(np.diff(self.items.indptr).max())

    def sunk(self, made: Sourced, k: int) -> Sourced:
        """Returns the first `k` entries of each list, once the ignored ones have moved down."""
        lists, ranks = made.lists, ranks_of(made.lists)
        doublings = Lookup(self.items, lists).values(self.doublings, 0)
        order = np.lexsort(((ranks + _RANK_OFFSET) * np.exp2(doublings), owners_of(lists)))
        return made.reordered(order, ranks < k)
