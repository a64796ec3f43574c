"""`max_per_category`: keeps any one category from filling the first places of a list."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.lists import Lists, Seen, of_users, owners_of, ranks_of, where
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch

Ranking = Callable[[UserBatch, int], Sourced]  # gives each user's best so many items


class CategoryCap(NamedTuple):
    """The head of a list is its first `within` places. An item that doesn't fit moves behind it."""

    most: int
    within: int

    def apply(
        self, made: Sourced, users: UserBatch, k: int, rank: Ranking
    ) -> tuple[Sourced, NDArray[np.bool_]]:
        """Returns the lists, and whether each has changed. It asks `rank` for further items.

        A list whose head cannot be filled ends there, since any other item would break the cap.
        """
        places, may_have_more = min(self.within, k), np.ones(len(users.table), bool)
        while True:
            in_head = self._heads(made.lists, users, places)
            heads = where(made.lists, in_head)
            is_short = np.diff(heads.indptr) < places
            if not len(asking := np.flatnonzero(is_short & may_have_more)):
                break
            # Each round adds an item to the head, or finds that there is none left.
            rest = users.without(made.lists).closed_to(self._full(heads, users)).at(asking)
            more = rank(rest, places).among(asking, len(is_short))
            may_have_more = np.diff(more.lists.indptr) > 0
            made = made.followed_by(more)
        owners, ranks = owners_of(made.lists), ranks_of(made.lists)
        is_changed = np.bincount(owners[~in_head & (ranks < places)], minlength=len(is_short)) > 0
        heads_first = np.argsort(2 * owners + ~in_head, kind="stable")
        lengths = np.where(is_short, np.diff(heads.indptr), k)
        return made.reordered(heads_first, ranks < lengths[owners]), is_changed

    def _heads(self, lists: Lists, users: UserBatch, places: int) -> NDArray[np.bool_]:
        from recsys_spark.kernels.filtering import mark_heads  # the driver need not load numba

        keys, categories = users.only.keys[lists.items], users.only.categories
        counts = np.zeros(categories.items.max(initial=0) + 1, np.int32)
        in_head = np.zeros(len(keys), bool)
        mark_heads(lists.indptr, keys, *categories, self.most, places, counts, in_head)
        return in_head

    def _full(self, heads: Lists, users: UserBatch) -> Seen:
        """The categories of which each head has as many items as it may."""
        own = of_users(users.only.categories, users.only.keys[heads.items].astype(np.int64))
        pairs, counts = np.unique(
            owners_of(heads)[owners_of(own)] << 32 | own.items, return_counts=True
        )
        full = pairs[counts >= self.most]
        categories: Ints = full.astype(np.int32)
        return Seen(np.searchsorted(full >> 32, np.arange(len(heads.indptr))), categories)
