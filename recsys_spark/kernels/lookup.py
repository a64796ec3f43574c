"""Finds each user's wanted items among their own entries, for `lists.Lookup`."""

from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.compiling import Out, kernel


@kernel
def match_entries(
    own_indptr: Longs, own: Ints, indptr: Longs, wanted: Ints, places: Out[Ints], found: Out[Longs]
) -> None:
    """Sets `found` to each wanted item's position in `own` counted from 1, where it is there.

    `places` is scratch space with a zero for each own item and for -1, and is zeroed again.
    """
    for user in range(len(indptr) - 1):
        if own_indptr[user] == own_indptr[user + 1]:
            continue
        for at in range(own_indptr[user + 1] - 1, own_indptr[user] - 1, -1):
            places[own[at] + 1] = at + 1
        for at in range(indptr[user], indptr[user + 1]):
            if wanted[at] + 1 < len(places):
                found[at] = places[wanted[at] + 1]
        for at in range(own_indptr[user], own_indptr[user + 1]):
            places[own[at] + 1] = 0
