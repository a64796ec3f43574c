"""A list of item indices for each user, all in one array."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs


class Seen(NamedTuple):
    """Item indices to leave out: user u's are `items[starts[u]:starts[u + 1]]`, in any order."""

    starts: Longs
    items: Ints

    @classmethod
    def nothing(cls, users: int) -> "Seen":
        return cls(np.zeros(users + 1, np.int64), np.empty(0, np.int32))


class Lists(NamedTuple):
    """User u's list is `items[starts[u]:starts[u + 1]]`, best first."""

    starts: Longs
    items: Ints
    scores: Floats


Ragged = TypeVar("Ragged", Seen, Lists)


def joined(first: Ragged, second: Seen | Lists) -> Ragged:
    """Each user's entries in `first`, followed by those in `second`."""
    if not len(second.items):
        return first
    places = np.repeat(first.starts[1:], np.diff(second.starts))
    pairs: Any = zip(first[1:], second[1:], strict=False)  # Seen takes no scores
    return type(first)(first.starts + second.starts, *(np.insert(a, places, b) for a, b in pairs))


def taken(lists: Lists, most: Longs) -> Lists:
    """The first `most[u]` entries of each user's list."""
    lengths = np.diff(lists.starts)
    kept = np.arange(len(lists.items)) < np.repeat(lists.starts[:-1] + most, lengths)
    starts = np.concatenate([[0], np.cumsum(np.minimum(lengths, most))])
    return Lists(starts, lists.items[kept], lists.scores[kept])


def owners_of(lists: Seen | Lists) -> Longs:
    """The user of each entry."""
    return np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))


def places_of(lists: Seen | Lists) -> Longs:
    """Each entry's place in its list, from 0."""
    return np.arange(len(lists.items)) - np.repeat(lists.starts[:-1], np.diff(lists.starts))


def of_users(seen: Seen | Lists, users: Longs) -> Seen:
    """The items of these users alone."""
    lengths = np.diff(seen.starts)[users]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    entries = np.arange(starts[-1]) + np.repeat(seen.starts[users] - starts[:-1], lengths)
    return Seen(starts, seen.items[entries])
