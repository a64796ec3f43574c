"""Applies `max_per_category` in tasks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.lists import (
    Lists,
    Ragged,
    entry_ranks,
    kept_indptr,
    row_ids,
    select_rows,
    where,
)
from recsys_spark.recommend.editing import at_entries
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import Draft, Ranking, UserBatch

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class CategoryCap:
    """The head of a list is its first `within` places. An item that doesn't fit moves behind it.

    A list whose head cannot be filled ends there, since any other item would break the cap.
    """

    most: int
    within: int

    def __call__(self, draft: Draft) -> None:
        places, everyone = min(self.within, draft.k), np.ones(len(draft.users.table), bool)
        made, in_head = self._filled(draft.lists, draft.users, places, draft.rank, everyone)
        moved = row_ids(made.lists)[~in_head & (entry_ranks(made.lists) < places)]
        draft.counts["lists_changed_by_max_per_category"] = len(np.unique(moved))
        order, kept = _heads_first(made.lists, in_head, places)
        draft.lists = made.reordered(order, kept & (entry_ranks(made.lists) < draft.k))

    def missing_from(self, candidates: Ragged, users: UserBatch, k: int, rank: Ranking) -> Sourced:
        """Returns the further items that it takes to fill a head from a ranker's candidates."""
        size, lengths = len(candidates.items), np.diff(candidates.indptr)
        found = Sourced(Lists(*candidates, np.zeros(size, np.float32)), np.zeros(size, np.int8))
        made, _ = self._filled(found, users, min(self.within, k), rank, lengths > 0)
        return made.where(entry_ranks(made.lists) >= lengths[row_ids(made.lists)])

    def restored(
        self, known: Shared[tuple[pa.Array, Ragged]], stored: pa.RecordBatch
    ) -> pa.RecordBatch:
        """Applies the cap to stored lists. `known` has item ids, and the categories of each."""
        (ids, categories), column = known.value, stored["items"]
        keys = pc.index_in(column.flatten(), ids).fill_null(len(ids)).to_numpy()
        lists = Ragged(arrow.list_indptr(column), keys)
        order, kept = _heads_first(lists, self._heads(lists, categories, self.within), self.within)
        return at_entries(stored, kept_indptr(lists.indptr, kept), order[kept])

    def _filled(
        self, made: Sourced, users: UserBatch, places: int, rank: Ranking, may_have_more: Flags
    ) -> tuple[Sourced, Flags]:
        """Asks `rank` for further items until every head is full, and marks the heads' entries."""
        keys, categories = users.only.keys, users.only.categories
        while True:
            in_head = self._heads(
                Ragged(made.lists.indptr, keys[made.lists.items]), categories, places
            )
            heads = where(made.lists, in_head)
            is_short = np.diff(heads.indptr) < places
            if not len(asking := np.flatnonzero(is_short & may_have_more)):
                return made, in_head
            # Each round adds an item to the head, or finds that there is none left.
            rest = users.without(made.lists).closed_to(self._full(heads, users)).at(asking)
            more = rank(rest, places).among(asking, len(is_short))
            may_have_more = np.diff(more.lists.indptr) > 0
            made = made.followed_by(more)

    def _heads(self, keys: Ragged, categories: Ragged, places: int) -> Flags:
        from recsys_spark.kernels.filtering import mark_heads  # the driver need not load numba

        counts = np.zeros(categories.items.max(initial=0) + 1, np.int32)
        in_head = np.zeros(len(keys.items), bool)
        mark_heads(*keys, *categories, self.most, places, counts, in_head)
        return in_head

    def _full(self, heads: Lists, users: UserBatch) -> Ragged:
        """The categories of which each head has as many items as it may."""
        own = select_rows(users.only.categories, users.only.keys[heads.items].astype(np.int64))
        pairs, counts = np.unique(
            row_ids(heads)[row_ids(own)] << 32 | own.items, return_counts=True
        )
        full = pairs[counts >= self.most]
        categories: Ints = full.astype(np.int32)
        return Ragged(np.searchsorted(full >> 32, np.arange(len(heads.indptr))), categories)


def _heads_first(lists: Ragged | Lists, in_head: Flags, places: int) -> tuple[Longs, Flags]:
    """Returns the entries' new order, and the places that remain in each list."""
    owners, sizes = row_ids(lists), np.diff(kept_indptr(lists.indptr, in_head))
    kept = (sizes[owners] >= places) | (entry_ranks(lists) < sizes[owners])
    return np.argsort(2 * owners + ~in_head, kind="stable"), kept
