"""Matches items with users' profiles. A profile is a weighted sum of the user's items' vectors."""

import numpy as np

from recsys_spark.kernels.arrays import Floats, Ints, Longs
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
    _match((*history, np.ascontiguousarray(weights)), (*vectors,), (*wanted,), profiles, found)
    return found


@kernel
def _match(
    history: tuple[Longs, Ints, Matrix[Floats]],
    vectors: tuple[Longs, Ints, Floats],
    wanted: tuple[Longs, Ints],
    profiles: Out[Matrix[Floats]],
    found: Out[Matrix[Floats]],
) -> None:
    """`profiles` has a row for each term. It holds one user's at a time, and is 0 in between."""
    indptr, items, weights = history
    starts, terms, values = vectors
    wanted_indptr, wanted_items = wanted
    for user in range(len(indptr) - 1):
        for at in range(indptr[user], indptr[user + 1]):
            for entry in range(starts[items[at]], starts[items[at] + 1]):
                for which in range(len(found)):
                    profiles[terms[entry], which] += weights[at, which] * values[entry]
        for at in range(wanted_indptr[user], wanted_indptr[user + 1]):
            for entry in range(starts[wanted_items[at]], starts[wanted_items[at] + 1]):
                for which in range(len(found)):
                    found[which, at] += profiles[terms[entry], which] * values[entry]
        for at in range(indptr[user], indptr[user + 1]):
            for entry in range(starts[items[at]], starts[items[at] + 1]):
                for which in range(len(found)):
                    profiles[terms[entry], which] = 0
