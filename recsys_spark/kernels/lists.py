"""Per-user lists of item indices in CSR form, and vectorised operations on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Bools, Floats, Ints, Longs


class Ragged(NamedTuple):
    """A ragged array of indices: row u is `items[indptr[u]:indptr[u + 1]]`, in any order."""

    indptr: Longs
    items: Ints

    @classmethod
    def nothing(cls, users: int) -> "Ragged":
        return cls(np.zeros(users + 1, np.int64), np.empty(0, np.int32))


class Lists(NamedTuple):
    """User u's list is `items[indptr[u]:indptr[u + 1]]`, best first."""

    indptr: Longs
    items: Ints
    scores: Floats


_Rows = TypeVar("_Rows", Ragged, Lists)


def joined(first: _Rows, second: Ragged | Lists) -> _Rows:
    """Returns each user's entries in `first`, followed by their entries in `second`."""
    if not len(second.items):
        return first
    places = np.repeat(first.indptr[1:], np.diff(second.indptr))
    pairs: Any = zip(first[1:], second[1:], strict=False)  # Ragged has no scores
    return type(first)(first.indptr + second.indptr, *(np.insert(a, places, b) for a, b in pairs))


def where(lists: _Rows, kept: Bools) -> _Rows:
    """Keeps some entries, and every user."""
    columns: Any = (each[kept] for each in lists[1:])
    return type(lists)(kept_indptr(lists.indptr, kept), *columns)


def kept_indptr(indptr: Longs, kept: Bools) -> Longs:
    """Returns the indptr of only the `kept` entries."""
    return np.concatenate([[0], np.cumsum(kept)])[indptr]


def taken(lists: Lists, most: Longs) -> Lists:
    """Truncates user u's list to its first `most[u]` entries."""
    lengths = np.diff(lists.indptr)
    kept = np.arange(len(lists.items)) < np.repeat(lists.indptr[:-1] + most, lengths)
    indptr = np.concatenate([[0], np.cumsum(np.minimum(lengths, most))])
    return Lists(indptr, lists.items[kept], lists.scores[kept])


def row_ids(lists: Ragged | Lists) -> Longs:
    """Returns the user of each entry."""
    return np.repeat(np.arange(len(lists.indptr) - 1), np.diff(lists.indptr))


def entry_ranks(lists: Ragged | Lists) -> Longs:
    """Returns each entry's position in its list, from 0."""
    return np.arange(len(lists.items)) - np.repeat(lists.indptr[:-1], np.diff(lists.indptr))


def select_rows(lists: Ragged | Lists, users: Longs) -> Ragged:
    """Selects the lists of `users`, in that order and without scores."""
    lengths = np.diff(lists.indptr)[users]
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    entries = np.arange(indptr[-1]) + np.repeat(lists.indptr[users] - indptr[:-1], lengths)
    return Ragged(indptr, lists.items[entries])


@dataclass
class Lookup:
    """Finds each user's `wanted` items among their own `entries`, on first use."""

    entries: Ragged
    wanted: Ragged | Lists

    def values(self, entry_values: NDArray[Any], otherwise: float) -> Floats:
        """Returns the value of each wanted item, given one for each entry."""
        return np.append(otherwise, entry_values).astype(np.float32)[self._matches]

    def positions(self) -> Longs:
        """Returns each wanted item's position in the entries, or -1."""
        return self._matches - 1

    def is_there(self) -> Bools:
        return self._matches > 0

    @cached_property
    def _matches(self) -> Longs:
        """Each wanted item's position in the entries counted from 1, or 0 if it is not there."""
        from recsys_spark.kernels.lookup import match_entries  # the driver need not load numba

        own, wanted = (
            (
                np.ascontiguousarray(each.indptr, np.int64),
                np.ascontiguousarray(each.items, np.int32),
            )
            for each in (self.entries, self.wanted)
        )
        found = np.zeros(len(self.wanted.items), np.int64)
        match_entries(*own, *wanted, np.zeros(own[1].max(initial=0) + 2, np.int32), found)
        return found
