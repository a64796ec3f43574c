"""Tracks the source of each list entry, and inserts entries from other sources into lists."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs
from recsys_spark.kernels.lists import (
    Lists,
    Ragged,
    entry_ranks,
    joined,
    kept_indptr,
    row_ids,
    select_rows,
)


class ListSource(IntEnum):
    MODEL = 0  # published as the model's name
    POPULAR = 1
    FRIENDS = 2
    SEGMENT = 3
    FRESH = 4
    NEW = 5
    SIMILAR = 6
    EXPLORE = 7
    PROMOTED = 8
    AGAIN = 9
    OUTSIDE = 10
    BOUGHT_TOGETHER = 11
    NEW_RELEASES = 12  # the ranker's source of that label shares the code
    NEXT_EPISODE = 13  # and so does this one's
    CONTINUE_WATCHING = 14

    @classmethod
    def names(cls, model: str, labels: Sequence[str] = ()) -> list[str]:
        """Returns the published names by code. A ranker's `labels` get further codes."""
        names = [model if source == cls.MODEL else source.name.lower() for source in cls]
        return names + [label for label in labels if label not in names]


class Sourced(NamedTuple):
    """Lists, with the ListSource of each entry."""

    lists: Lists
    sources: NDArray[np.int8]
    propensities: Floats | None = None  # set by exploration, which inserts last

    def where(self, kept: NDArray[np.bool_]) -> "Sourced":
        return self._at(kept_indptr(self.lists.indptr, kept), kept)

    def reordered(self, order: Longs, kept: NDArray[np.bool_]) -> "Sourced":
        """Moves entries within their lists, and then keeps some of the places."""
        return self._at(kept_indptr(self.lists.indptr, kept), order[kept])

    def for_users(self, users: Longs) -> "Sourced":
        """Selects the lists of `users`, in that order."""
        entries = Ragged(self.lists.indptr, np.arange(len(self.sources), dtype=np.int32))
        return self._at(*select_rows(entries, users))

    def among(self, users: Longs, size: int) -> "Sourced":
        """These lists as those of `users`, ascending, in a batch whose other lists are empty."""
        indptr = self.lists.indptr[np.searchsorted(users, np.arange(size + 1))]
        return self._replace(lists=self.lists._replace(indptr=indptr))

    def followed_by(self, more: "Sourced") -> "Sourced":
        """`more` has no propensities, since nothing in it was drawn at random."""
        places = np.repeat(self.lists.indptr[1:], np.diff(more.lists.indptr))
        drawn = None if self.propensities is None else np.insert(self.propensities, places, 1)
        sources = np.insert(self.sources, places, more.sources)
        return Sourced(joined(self.lists, more.lists), sources, drawn)

    def _at(self, indptr: Longs, entries: NDArray[Any]) -> "Sourced":
        lists = Lists(indptr, self.lists.items[entries], self.lists.scores[entries])
        drawn = None if self.propensities is None else self.propensities[entries]
        return Sourced(lists, self.sources[entries], drawn)


class Insertions(NamedTuple):
    """Entries to insert into lists: each one's user, target rank, item and score.

    Ranks are below K. Fractional ranks put inserted items between existing ones.
    """

    owners: Longs
    places: Doubles
    items: Ints
    scores: Floats


def slots(share: float, k: int) -> int:
    """Returns the number of entries that `share` of a list of `k` comes to, at least one."""
    return max(1, round(share * k))


def insert_at_slots(main: Sourced, insertions: Insertions, source: ListSource, k: int) -> Sourced:
    """Inserts entries at their target ranks, and drops entries from the end to keep at most `k`.

    An item that is already in the list is not repeated. It moves up if its target rank is earlier.
    """
    lists, users = main.lists, len(main.lists.indptr) - 1
    owners = row_ids(lists)
    own_pairs, inserted_pairs = (
        owners << 32 | lists.items,
        insertions.owners << 32 | insertions.items,
    )

    def count(pairs: Longs) -> Longs:
        return np.bincount(pairs >> 32, minlength=users)

    is_inserted = np.isin(own_pairs, inserted_pairs)
    others_so_far = np.concatenate([[0], np.cumsum(~is_inserted)])
    among_others = others_so_far[:-1] - others_so_far[lists.indptr[owners]]
    stays = is_inserted | (among_others < k - count(np.unique(inserted_pairs))[owners])
    # Stretch the remaining entries' ranks over the whole list, to interleave the insertions.
    room = np.maximum(k - count(np.setdiff1d(inserted_pairs, own_pairs)), 1)
    places = np.append((entry_ranks(lists) + 0.5) * k / room[owners], insertions.places)
    pairs = np.concatenate([own_pairs, inserted_pairs])
    order = np.lexsort((places, pairs >> 32))
    order = order[np.append(stays, np.ones(len(inserted_pairs), bool))[order]]
    order = order[np.sort(np.unique(pairs[order], return_index=True)[1])]
    indptr = np.searchsorted(pairs[order] >> 32, np.arange(users + 1))
    order = order[np.arange(len(order)) - np.repeat(indptr[:-1], np.diff(indptr)) < k]
    result = Lists(
        np.searchsorted(pairs[order] >> 32, np.arange(users + 1)),
        pairs[order].astype(np.int32),
        np.append(lists.scores, insertions.scores)[order],
    )
    return Sourced(
        result, np.append(main.sources, np.full(len(inserted_pairs), source, np.int8))[order]
    )
