"""The compiled tests of an `ItemFilter`, and the choice of entries by category and by store."""

import numpy as np

from recsys_spark.kernels.arrays import Bools, Bytes, Ints, Longs
from recsys_spark.kernels.compiling import Matrix, Out, helper, kernel

# What `ItemFilter.as_arguments` returns: keys, stock, and four pairs of an indptr and its entries.
Filter = tuple[Ints, Matrix[Bytes], Longs, Ints, Longs, Ints, Longs, Ints, Longs, Ints]


@helper
def passes(only: Filter, user: int, item: int) -> bool:
    """Whether the item is in one of the user's stores, and in none of their full categories."""
    keys, stock, store_starts, stores, category_starts, categories, closed_starts, closed = only[:8]
    exempt_starts, exempt = only[8:]
    if not len(keys):
        return True
    key = keys[item]
    is_allowed = len(stock) == 0
    for at in range(store_starts[user], store_starts[user + 1]):
        is_allowed |= stock[stores[at], key >> 3] >> (key & 7) & 1 == 1
    if len(exempt) and not is_allowed:
        for at in range(exempt_starts[user], exempt_starts[user + 1]):
            is_allowed |= exempt[at] == key
    for at in range(closed_starts[user], closed_starts[user + 1]):
        for own in range(category_starts[key], category_starts[key + 1]):
            is_allowed &= categories[own] != closed[at]
    return is_allowed


@kernel
def test_entries(only: Filter, indptr: Longs, items: Ints, found: Out[Bools]) -> None:
    for user in range(len(indptr) - 1):
        for at in range(indptr[user], indptr[user + 1]):
            found[at] = passes(only, user, items[at])


@kernel
def mark_heads(
    indptr: Longs,
    keys: Ints,
    category_starts: Longs,
    categories: Ints,
    most: int,
    places: int,
    counts: Out[Ints],
    in_head: Out[Bools],
) -> None:
    """Marks each list's first `places` entries, skipping those of a category that has `most`.

    `counts` is scratch space with a zero for each category, and is zeroed again afterwards.
    """
    for user in range(len(indptr) - 1):
        taken, stop = 0, indptr[user]
        while taken < places and stop < indptr[user + 1]:
            first, last = category_starts[keys[stop]], category_starts[keys[stop] + 1]
            fits = True
            for own in range(first, last):
                fits &= counts[categories[own]] < most
            if fits:
                for own in range(first, last):
                    counts[categories[own]] += 1
                in_head[stop] = True
                taken += 1
            stop += 1
        for at in range(indptr[user], stop):
            for own in range(category_starts[keys[at]], category_starts[keys[at] + 1]):
                counts[categories[own]] = 0


@kernel
def mark_firsts(
    indptr: Longs,
    items: Ints,
    stores: Matrix[Bytes],
    k: int,
    counts: Out[Ints],
    wanting: Out[Bytes],
    kept: Out[Bools],
) -> None:
    """Marks each list's entries that are among the first `k` of any store.

    `stores` has a row for each item, with a bit for each store that has it. `wanting` is scratch
    space for one such row, and `counts` for a number for each of its bits.
    """
    width = stores.shape[1]
    for user in range(len(indptr) - 1):
        counts[:], wanting[:] = 0, 255
        for at in range(indptr[user], indptr[user + 1]):
            row, any_takers = stores[items[at]], np.uint8(0)
            for byte in range(width):  # a loop without a branch is vectorised
                any_takers |= row[byte] & wanting[byte]
            kept[at] = any_takers != 0
            for byte in range(width if any_takers else 0):
                takers = row[byte] & wanting[byte]
                for bit in range(8 if takers else 0):
                    counts[8 * byte + bit] += takers >> bit & 1
                    if counts[8 * byte + bit] == k:
                        wanting[byte] &= ~(1 << bit)
