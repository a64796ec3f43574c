"""`MemberChoice`: which groups each user may get, and which member of each. This runs in tasks."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.groups import is_liked
from recsys_spark.dataset.histories import unpack
from recsys_spark.dataset.watching import BEGUN, FINISHED
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Bools, Bytes, Doubles, Floats, Ints, Longs
from recsys_spark.kernels.item_filter import ItemFilter
from recsys_spark.kernels.lists import Lists, Lookup, Ragged, joined, row_ids, select_rows, where
from recsys_spark.recommend.groups.progress import ENTRY, PROGRESS, read_progress
from recsys_spark.recommend.user_batch import UserBatch


class Purpose(Enum):
    DISCOVER = "an ordinary list"
    AGAIN = "only_seen"
    CONTINUE = "continue_watching"


class Members(NamedTuple):
    """`Groups`, with only the arrays that tasks need."""

    ids: pa.Array
    groups: Ints  # of each member
    starts: Longs  # by group, as are the episodes
    episodes: Ints
    traits: Ragged
    priors: Doubles  # under 1, unless the member is promoted. They decide among variants.
    ages: Floats  # in days since the release
    is_new: Bools


class _Own(NamedTuple):
    """The members that a batch of users had events with, in the order of user and then member."""

    owners: Longs
    groups: Ints
    entries: NDArray[Any]  # of `histories.MEMBER`

    @property
    def keys(self) -> Longs:
        return self.owners << 32 | self.groups

    def at(self, rows: NDArray[Any]) -> "_Own":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        entries = self.entries.take(rows)  # which is quicker than indexing, for records
        return _Own(self.owners[rows], self.groups[rows], entries)

    def last_of_each_group(self) -> "_Own":
        return self.at(np.diff(self.keys, append=-1) != 0)

    def by_user(self, values: NDArray[Any], users: int) -> Ragged:
        return Ragged(np.searchsorted(self.owners, np.arange(users + 1)), values.astype(np.int32))


@dataclass
class MemberChoice:
    """Call `prepared` before the ranking, and `members_for` after it.

    Both kinds of stock have a row for each store, or one row if the list has no `availability`.
    """

    members: Members
    items: Ints  # each group's item index, or -1
    groups: Ints  # the reverse
    member_stock: Bytes  # the members that may be listed
    keys: Ints  # by item index, as `ItemFilter` has them
    newcomer_stock: Bytes | None  # by key: the items for a user without progress. None means all.
    purpose: Purpose
    behaviours: int  # the mask of the events that count, or 0 for all
    hides_seen: bool

    def prepared(self, users: UserBatch) -> UserBatch:
        """Adds the users' progress, and decides by that which groups are seen and eligible."""
        size, own = len(users.table), self._own(users.table)
        counted = (
            own.at(own.entries["behaviours"] & self.behaviours > 0) if self.behaviours else own
        )
        stores = self._stores(users)
        chosen, ended = self._continuing(counted, stores)
        hidden = [ended]
        if self.purpose is Purpose.AGAIN:
            chosen, hidden = self._latest_liked(counted, stores), []
        elif self.purpose is Purpose.DISCOVER:
            if self.behaviours or not self.hides_seen:  # or each of the user's variants is seen
                chosen = _merged(chosen, self._latest_liked(self._variants(own), stores))
            hidden += [self._variants(counted)] * self.hides_seen
        chosen = chosen.at(self.items[chosen.groups] >= 0)
        items = chosen.by_user(self.items[chosen.groups], size)
        cells = arrow.pack_cells(items.indptr, self._progress(chosen, counted))
        seen = where(users.seen, self.groups[users.seen.items] < 0)
        for each in hidden:
            found = each.by_user(self.items[each.groups], size)
            seen = joined(seen, where(found, found.items >= 0))
        table, only = users.table.append_column(PROGRESS, cells), self._item_filter(users, items)
        return users._replace(table=table, seen=seen, only=only)

    def members_for(self, users: UserBatch, lists: Lists | Ragged) -> Ints:
        """Returns the member that each entry stands for, or -1 for an item without a group."""
        from recsys_spark.kernels.variants import choose_variants  # the driver need not load numba

        _, _, starts, _, traits, priors, *_ = self.members
        chosen, products = (each.take(lists.items) for each in self._by_item)
        if products.max(initial=-1) >= 0:
            indptr, own = unpack(users.table, "members")
            liked = where(Ragged(indptr, np.ascontiguousarray(own["member"])), is_liked(own))
            listed = lists.indptr, products
            only = self._member_filter(users).as_arguments()
            counts = np.zeros(traits.items.max(initial=0) + 1, np.int32)
            choose_variants(listed, (*liked,), starts, (*traits,), priors, only, counts, chosen)
        items, entries = read_progress(users.table)
        decided = Lookup(items, lists).positions()
        chosen[decided >= 0] = entries["member"][decided[decided >= 0]]
        return chosen

    @cached_property
    def _by_item(self) -> tuple[Ints, Ints]:
        """Each item's first member, and its group if that has several variants. Otherwise -1."""
        starts, groups = self.members.starts, self.groups
        has_variants = (self.members.episodes == 0) & (np.diff(starts) > 1)
        firsts = np.where(groups < 0, -1, starts[groups]).astype(np.int32)
        return firsts, np.where(has_variants[groups], groups, np.int32(-1))

    def _own(self, users: pa.RecordBatch) -> _Own:
        indptr, entries = unpack(users, "members")
        owners = np.repeat(np.arange(len(users)), np.diff(indptr))
        entries = entries.take(np.argsort(owners << 32 | entries["member"], kind="stable"))
        return _Own(owners, self.members.groups[entries["member"]], entries)

    def _variants(self, own: _Own) -> _Own:
        return own.at(self.members.episodes[own.groups] == 0)

    def _continuing(self, own: _Own, stores: Ragged) -> tuple[_Own, _Own]:
        """Returns the member with which each user goes on, and the groups in which they can't."""
        episodes = self.members.episodes
        ends = self.members.starts[:-1] + episodes
        is_in_order = own.entries["member"] < ends[own.groups]
        if self.purpose is Purpose.CONTINUE:  # a film is a series of one episode
            is_in_order |= episodes[own.groups] == 0
        furthest = own.at(is_in_order & (own.entries["share"] >= BEGUN)).last_of_each_group()
        entries = furthest.entries
        is_finished = entries["share"] >= FINISHED
        is_over = is_finished & (entries["member"] + 1 >= ends[furthest.groups])
        entries["member"] += is_finished & ~is_over
        entries["share"][is_finished] = 0
        can_go_on = ~is_over & self._is_in_stock(furthest, stores)
        # A list that may hold seen items offers a finished series from its start again.
        return furthest.at(can_go_on), furthest.at(~can_go_on & (self.hides_seen | ~is_over))

    def _latest_liked(self, own: _Own, stores: Ragged) -> _Own:
        own = own.at(is_liked(own.entries))
        own = own.at(self._is_in_stock(own, stores))
        return own.at(np.lexsort((-own.entries["age"], own.keys))).last_of_each_group()

    def _is_in_stock(self, own: _Own, stores: Ragged) -> Bools:
        rows = select_rows(stores, own.owners)
        members = own.entries["member"][owners := row_ids(rows)]
        bits = self.member_stock[rows.items, members >> 3] >> (members & 7) & 1
        return np.bincount(owners, bits, len(own.owners)) > 0

    def _progress(self, chosen: _Own, own: _Own) -> NDArray[Any]:
        members, found = chosen.entries["member"], np.zeros(len(chosen.groups), ENTRY)
        is_series = self.members.episodes[chosen.groups] > 0
        found["item"], found["member"] = self.items[chosen.groups], members
        found["place"] = (members - self.members.starts[chosen.groups]) * is_series
        found["share"] = np.nan_to_num(chosen.entries["share"])
        found["age"] = self.members.ages[members]
        is_waiting = is_series & (found["share"] == 0) & ~(chosen.entries["gain"] < 0)
        found["is_new"] = is_waiting & self.members.is_new[members]
        if len(own.groups):
            keys, firsts = np.unique(own.keys, return_index=True)
            at = np.searchsorted(keys, chosen.keys).clip(max=len(keys) - 1)
            shares = np.nan_to_num(own.entries["share"]).clip(max=1)
            found["viewings"] = np.add.reduceat(shares, firsts)[at]
            found["idle"] = np.minimum.reduceat(own.entries["age"], firsts)[at]
        return found

    def _stores(self, users: UserBatch) -> Ragged:
        size = len(users.table)
        only_row = Ragged(np.arange(size + 1), np.zeros(size, np.int32))
        return users.only.stores if len(users.only.stock) else only_row

    def _member_filter(self, users: UserBatch) -> ItemFilter:
        keys, nothing = (
            np.arange(len(self.members.ids), dtype="i4"),
            Ragged.nothing(len(users.table)),
        )
        return ItemFilter(keys, self.member_stock, self._stores(users), nothing, nothing)

    def _item_filter(self, users: UserBatch, with_progress: Ragged) -> ItemFilter:
        """A group in which the user has an eligible member of their own passes in any case."""
        if self.newcomer_stock is None:
            return users.only
        only, nothing = users.only, Ragged.nothing(len(users.table))
        if not len(only.keys):
            only = only._replace(categories=nothing, closed=nothing)
        exempt = with_progress._replace(items=self.keys[with_progress.items])
        return only._replace(
            keys=self.keys, stock=self.newcomer_stock, stores=self._stores(users), exempt=exempt
        )


def _merged(first: _Own, second: _Own) -> _Own:
    pairs: Any = zip(first, second, strict=True)
    both = _Own(*map(np.concatenate, pairs))
    return both.at(np.argsort(both.keys))


def first_of_each_item(lists: Lists) -> Lists:
    """Drops an entry if its list has that item already, as when two members stood for it."""
    is_first = np.zeros(len(lists.items), bool)
    is_first[np.unique(row_ids(lists) << 32 | lists.items, return_index=True)[1]] = True
    return where(lists, is_first)
