"""Matches items with users' profiles. A profile is a weighted sum of the user's items' vectors."""

import numpy as np

from recsys_spark.kernels.arrays import Bytes, Floats, Ints, Longs
from recsys_spark.kernels.compiling import Matrix, Out, kernel
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr


def match_profiles(history: Ragged, weights: Floats, vectors: Csr, wanted: Ragged) -> Floats:
    """Returns the dot product of each wanted item's sparse vector with its user's profiles.

    `weights` has a row for each entry of `history`, and a column for each profile. The result has
    a row for each profile, and a column for each entry of `wanted`.
    """
    count = weights.shape[1]
    profiles = np.zeros((vectors.indices.max(initial=0) + 1, count), np.float32)
    found = np.zeros((count, len(wanted.items)), np.float32)
    own, has_term = (*history, np.ascontiguousarray(weights)), np.zeros(len(profiles), np.uint8)
    _match(own, (*vectors,), (*wanted,), profiles, has_term, found)
    return found


@kernel
def _match(
    history: tuple[Longs, Ints, Matrix[Floats]],
    vectors: tuple[Longs, Ints, Floats],
    wanted: tuple[Longs, Ints],
    profiles: Out[Matrix[Floats]],
    has_term: Out[Bytes],
    found: Out[Matrix[Floats]],
) -> None:
    """`profiles` has a row for each term. It holds one user's at a time, and is 0 in between.

    So is `has_term`, which marks the terms of their items.
    """
    indptr, items, weights = history
    starts, terms, values = vectors
    wanted_indptr, wanted_items = wanted
    for user in range(len(indptr) - 1):
        for at in range(indptr[user], indptr[user + 1]):
            for entry in range(starts[items[at]], starts[items[at] + 1]):
                term, value = np.uint32(terms[entry]), values[entry]
                has_term[term] = 1
                for which in range(len(found)):
                    profiles[term, which] += weights[at, which] * value
        for at in range(wanted_indptr[user], wanted_indptr[user + 1]):
            item = np.uint32(wanted_items[at])
            for entry in range(starts[item], starts[item + 1]):
                term = np.uint32(terms[entry])
                if has_term[term]:
                    for which in range(len(found)):
                        found[which, at] += profiles[term, which] * values[entry]
        for at in range(indptr[user], indptr[user + 1]):
            for entry in range(starts[items[at]], starts[items[at] + 1]):
                term = np.uint32(terms[entry])
                if has_term[term]:
                    has_term[term] = 0
                    profiles[term] = 0
