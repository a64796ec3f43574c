"""Rows with text ids, held as arrays and grouped by user. This runs in tasks."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs, stable_order

Columns = dict[str, NDArray[Any]]


class UserRows(NamedTuple):
    """Rows in CSR form: those of `users[u]` are from `indptr[u]` up to `indptr[u + 1]`.

    Users are in the order of their ids' UTF-8 bytes, and each has a row. The column `item` holds
    positions in a list of item ids, which is kept elsewhere.
    """

    users: pa.Array
    indptr: Longs
    columns: Columns
    members: pa.Array = None  # once pairs are summed by group, each user's cell of that column

    @property
    def size(self) -> int:
        return int(self.indptr[-1])

    def owners(self) -> Ints:
        """Returns the position in `users` of each row's user."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.indptr))

    def kept_indptr(self, kept: NDArray[np.bool_]) -> Longs:
        """Returns the indptr of only the `kept` rows, with every user still in it."""
        return self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr)

    def where(self, kept: NDArray[np.bool_]) -> "UserRows":
        """Keeps some rows, and the users who have any of them."""
        if kept.all():
            return self
        indptr = self.kept_indptr(kept)
        present = np.diff(indptr) > 0
        columns = {name: values[kept] for name, values in self.columns.items()}
        users, members = self.users.filter(present), self.members and self.members.filter(present)
        return UserRows(users, np.append(0, indptr[1:][present]), columns, members)

    def with_columns(self, **columns: NDArray[Any]) -> "UserRows":
        return self._replace(columns=self.columns | columns)

    def map_columns(self, work: Callable[[NDArray[Any]], NDArray[Any]]) -> "UserRows":
        return self._replace(columns={name: work(each) for name, each in self.columns.items()})

    def in_time_order(self, ties: Ints | None = None) -> "UserRows":
        """Sorts each user's rows by any column `time`. Simultaneous ones go by `ties`, or stay."""
        if "time" not in self.columns:
            return self
        ranks = np.unique(self.columns["time"], return_inverse=True)[1].astype(np.int32)
        first = np.arange(self.size) if ties is None else stable_order(ties)
        by_time = first[stable_order(ranks[first])]
        order = by_time[stable_order(self.owners()[by_time])]
        return self.map_columns(lambda each: each[order])

    def split(self, first_ids: Sequence[bytes]) -> Iterator[tuple[int, "UserRows"]]:
        """Yields each range's number and rows. `first_ids` has the first id of ranges 1 and up."""
        ids = self.users.view(pa.binary())
        cuts = [bisect_left(ids, first, key=pa.BinaryScalar.as_py) for first in first_ids]
        for number, (start, stop) in enumerate(pairwise([0, *cuts, len(ids)])):
            if start < stop:
                rows = slice(self.indptr[start], self.indptr[stop])
                columns = {name: values[rows] for name, values in self.columns.items()}
                users = pa.concat_arrays([self.users[start:stop]])  # a slice pickles all the ids
                yield number, UserRows(users, self.indptr[start : stop + 1] - rows.start, columns)


class Chunk(NamedTuple):
    """Some of a table's rows, with the item ids that their column `item` points into."""

    rows: UserRows
    item_ids: pa.Array

    @classmethod
    def from_columns(
        cls, users: pa.ChunkedArray, items: pa.ChunkedArray, columns: Columns
    ) -> "Chunk":
        user_ids, owners = _numbered(users)
        coded = items.dictionary_encode().combine_chunks()
        order, columns = stable_order(owners), columns | {"item": coded.indices.to_numpy()}
        rows = UserRows(user_ids, _indptr(owners), columns).map_columns(lambda each: each[order])
        return cls(rows, coded.dictionary)


def merged(pieces: list[UserRows]) -> UserRows:
    """Joins pieces that may share users. Each user's rows end up in the order of `item`."""
    users, numbers = _numbered(pa.chunked_array([piece.users for piece in pieces]))
    owners = np.repeat(numbers, np.concatenate([np.diff(piece.indptr) for piece in pieces]))
    columns = {
        name: np.concatenate([piece.columns[name] for piece in pieces])
        for name in pieces[0].columns
    }
    order = np.argsort(owners.astype(np.int64) << 32 | columns["item"])
    return UserRows(users, _indptr(owners), columns).map_columns(lambda each: each[order])


def _numbered(ids: pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """Returns the distinct ids in order, and the position of each of `ids` among them."""
    coded = ids.dictionary_encode().combine_chunks()
    order = pc.sort_indices(coded.dictionary).to_numpy()
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    return coded.dictionary.take(order), positions[coded.indices.to_numpy()]


def _indptr(owners: Ints) -> Longs:
    return np.append(0, np.cumsum(np.bincount(owners)))


def narrowed(values: Doubles) -> Doubles | Floats:
    """Returns the values as float32 if that loses nothing, which halves what most logs shuffle."""
    narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values
