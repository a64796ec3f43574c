"""NDCG with binary relevance, by which every model, ranker and evaluation is judged."""

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles

Integers = NDArray[np.integer]


def discounts(k: int) -> Doubles:
    """Returns the gain of a hit at each of the first `k` ranks."""
    return 1 / np.log2(np.arange(k) + 2)


def ideal_gains(relevant: Integers, k: int) -> Doubles:
    """Returns the best possible gain of each user, given how many items are relevant to them."""
    return np.cumsum(discounts(k))[np.minimum(relevant, k) - 1]


def ndcg(users: Integers, ranks: Integers, relevant: Integers, k: int) -> Doubles:
    """Returns each user's NDCG@k. `users` and `ranks` locate each hit, and ranks are below `k`."""
    return np.bincount(users, discounts(k)[ranks], len(relevant)) / ideal_gains(relevant, k)
