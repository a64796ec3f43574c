"""Limits each user's items to their stores' stock, and to categories that are not yet full.

The top-K kernels test an item just before it would enter a heap, so one pass over the catalogue
serves the users of every store.
"""

from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Bools, Bytes, Ints, Longs
from recsys_spark.kernels.lists import Lists, Ragged, select_rows

NO_STOCK = np.zeros((0, 0), np.uint8)


class ItemFilter(NamedTuple):
    """`keys` maps each item index to a key, by which `stock` and `categories` are indexed."""

    keys: Ints
    stock: Bytes  # a row of bits for each store, lowest bit first; or NO_STOCK
    stores: Ragged  # each user's rows of `stock`. An item must be in one of them.
    categories: Ragged  # each key's categories
    closed: Ragged  # each user's full categories
    exempt: Ragged = Ragged.nothing(0)  # any keys of each user that need not be in stock

    @classmethod
    def none(cls) -> "ItemFilter":
        nothing = Ragged.nothing(0)
        return cls(np.empty(0, np.int32), NO_STOCK, nothing, nothing, nothing)

    def for_users(self, users: Longs) -> "ItemFilter":
        if not len(self.keys):
            return self
        stores, closed = (select_rows(each, users) for each in (self.stores, self.closed))
        exempt = select_rows(self.exempt, users) if len(self.exempt.items) else self.exempt
        return self._replace(stores=stores, closed=closed, exempt=exempt)

    def for_items(self, indices: Ints) -> "ItemFilter":
        """Returns the filter for a scorer that numbers those items from 0."""
        return self._replace(keys=self.keys[indices]) if len(self.keys) else self

    def as_arguments(self, start: int = 0) -> tuple[Any, ...]:
        """Returns the arrays that `filtering.passes` takes, with users counted from `start`."""
        by_user = self.stores, self.closed, self.exempt
        stores, closed, exempt = ((each.indptr[start:], each.items) for each in by_user)
        return self.keys, self.stock, *stores, *self.categories, *closed, *exempt

    def allows(self, lists: Ragged | Lists) -> Bools:
        """Whether each entry passes."""
        from recsys_spark.kernels.filtering import test_entries  # the driver need not load numba

        found = np.ones(len(lists.items), bool)
        if len(self.keys):
            test_entries(self.as_arguments(), lists.indptr, lists.items, found)
        return found


EVERY_ITEM = ItemFilter.none()
