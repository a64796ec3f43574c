"""A batch of users, the filters that depend on them, and their lists while rules change them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.histories import EVERY_EVENT, unpack
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Ints, Longs, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM, NO_STOCK, ItemFilter
from recsys_spark.kernels.lists import (
    Lists,
    Lookup,
    Ragged,
    joined,
    kept_indptr,
    select_rows,
    where,
)
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.recommend.sources import ListSource, Sourced


class UserBatch(NamedTuple):
    table: pa.RecordBatch  # as `users.with_embeddings` gives it, with any columns that rules need
    embeddings: pa.Array  # null for a user whom the model cannot score
    seen: Ragged  # the items that must not be in each user's list
    only: ItemFilter = EVERY_ITEM  # and what else an item must pass
    given: Sourced | None = None  # any candidates that have been scored already, in any order

    @classmethod
    def from_table(
        cls, table: pa.RecordBatch, co_rated: NDArray[np.bool_], seen_by: int
    ) -> "UserBatch":
        """`co_rated` says of each item index whether more than one user rated it.

        `seen_by` is the result of `Dataset.seen_by`.
        """
        rated = Ragged(*unpack(table, "items"))
        # With no co-rated item, a user's own vector is noise, so they get popular items.
        shared = np.diff(kept_indptr(rated.indptr, co_rated[rated.items]))
        is_own = table["source"].to_numpy() == ListSource.MODEL
        is_noise = is_own & (shared == 0)
        embeddings = table["features"].take(pa.array(np.arange(len(table)), mask=is_noise))
        return cls(table, embeddings, _seen(table, seen_by))

    def part(self, start: int, size: int) -> "UserBatch":
        table = self.table.slice(start, size)
        users = np.arange(start, start + len(table))
        rest = select_rows(self.seen, users), self.only.for_users(users)
        return UserBatch(table, self.embeddings.slice(start, size), *rest)

    def at(self, users: Longs) -> "UserBatch":
        rest = select_rows(self.seen, users), self.only.for_users(users)
        given = None if self.given is None else self.given.for_users(users)
        return UserBatch(self.table.take(users), self.embeddings.take(users), *rest, given)

    def without(self, items: Ragged | Lists) -> "UserBatch":
        return self._replace(seen=joined(self.seen, items))

    def best_given(self, k: int, among: Ints | None = None) -> Sourced:
        """Each user's best given candidates that may be listed. `among` is ascending."""
        from recsys_spark.kernels.merging import best_entries  # the driver need not load numba

        assert self.given is not None
        found = self.given
        if among is not None:
            found = found.where(positions_in(among, found.lists.items) >= 0)
        is_allowed = self.only.allows(found.lists)
        if len(self.seen.items):
            is_allowed &= ~Lookup(self.seen, found.lists).is_there()
        found = found.where(is_allowed)
        best = best_entries(found.lists.indptr, found.lists.scores, k)
        return Sourced(
            best._replace(items=found.lists.items[best.items]), found.sources[best.items]
        )

    def closed_to(self, categories: Ragged) -> "UserBatch":
        return self._replace(only=self.only._replace(closed=categories))


def _seen(table: pa.RecordBatch, seen_by: int) -> Ragged:
    if not seen_by:
        return Ragged.nothing(len(table))
    parts = []
    for items, behaviours in (("items", "behaviours"), ("also_seen", "also_seen_by")):
        parts.append(Ragged(*unpack(table, items)))
        if seen_by != EVERY_EVENT:
            parts[-1] = where(parts[-1], unpack(table, behaviours)[1] & seen_by > 0)
    return joined(*parts)


class ItemFacts(NamedTuple):
    """`stock` and `categories` go by an item's key."""

    keys: Ints  # for each item index
    stock: Stock | None
    categories: Ragged

    def filter_for(self, users: pa.RecordBatch, stores_column: str | None) -> ItemFilter:
        (keys, stock, categories), nothing = self, Ragged.nothing(len(users))
        stores = stock.store_rows(users[stores_column]) if stock else nothing
        return ItemFilter(keys, stock.bits if stock else NO_STOCK, stores, categories, nothing)


Ranking = Callable[[UserBatch, int], Sourced]  # gives each user's best so many eligible items


@dataclass
class Draft:
    """A step replaces `lists`, or it replaces `rank` before any step has read them."""

    users: UserBatch
    k: int
    rank: Ranking
    encode_ids: Callable[[pa.Array], Ragged]  # encodes lists of ids, with -1 for an ineligible one
    embed_content: Callable[[pa.RecordBatch], pa.Array] | None = None  # as `ItemShard` has it
    counts: Counter[str] = field(default_factory=Counter)  # of what the steps changed
    _avoided: list[Lists] = field(default_factory=list)

    @cached_property
    def lists(self) -> Sourced:
        return self.rank(self.users, self.k)

    @cached_property
    def profiles(self) -> pa.Array:
        """The users' embeddings for the scorer of new items.

        For a user who gets a group's list, its entries stand in for a history.
        """
        assert self.embed_content
        own = self.embed_content(self.users.table)
        is_of_group = np.isin(self.lists.sources, (ListSource.FRIENDS, ListSource.SEGMENT))
        if not is_of_group.any():
            return own
        indptr, items, _ = where(self.lists.lists, is_of_group)
        columns = {"items": items, "ratings": np.full(len(items), np.inf, np.float32)}
        liked = pa.record_batch({k: arrow.pack_cells(indptr, each) for k, each in columns.items()})
        return pc.if_else(np.diff(indptr) > 0, self.embed_content(liked), own)

    def avoid(self, items: Lists) -> None:
        """Keeps later steps from inserting or raising these items, which may still be ranked."""
        self._avoided.append(items)

    def users_for_insertion(self) -> UserBatch:
        users = self.users
        for items in self._avoided:
            users = users.without(items)
        return users


Step = Callable[[Draft], None]
