"""python -m benchmarks.large_catalogue: exact top-K over 1M items, beside faiss. No Spark."""

import os
import time
from typing import Any

import faiss
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.top_k import ItemVectors, top_k
from recsys_spark.matrix import fit

USERS, ITEMS, TASTES, RATINGS = 200_000, 1_000_000, 200, 8_000_000
RANKED_USERS, K = 4096, 100


def trained_vectors() -> tuple[Any, Any]:
    """ALS on a synthetic table with heavy-tailed popularity, in which every item has a rating."""
    random = np.random.default_rng(0)
    odds = np.cumsum(1 / (np.arange(ITEMS // TASTES) + 1.0) ** 0.9)
    users = random.integers(USERS, size=RATINGS)
    tastes = (users * random.choice([1, 7, 13], RATINGS)) % TASTES
    items = odds.searchsorted(random.random(RATINGS) * odds[-1]) * TASTES + tastes
    items[:ITEMS] = np.arange(ITEMS)
    matrix = sparse.csr_array((np.ones(RATINGS, np.float32), (users, items)), (USERS, ITEMS))
    model = fit(matrix, rank=64, alpha=15, regularization=1.5, iterations=5)
    return model.user_factors[:RANKED_USERS], model.item_factors


def compare(users: Any, items: Any) -> str:
    """Microseconds of one core for each user, by both, and how far their scores differ."""
    cores = os.cpu_count() or 1
    ours = ItemVectors(np.arange(len(items), dtype=np.int32), items)
    theirs = faiss.IndexFlatIP(items.shape[1])
    theirs.add(items)
    with threadpool_limits(1):
        top_k(users[:1], ours, Ragged.nothing(1), K)  # compiles
        started = time.monotonic()
        scores = top_k(users, ours, Ragged.nothing(len(users)), K, cores).scores.reshape(-1, K)
    between = time.monotonic()
    expected, _ = theirs.search(users, K)
    seconds = between - started, time.monotonic() - between
    times = (f"{1e6 * cores * each / len(users):,.0f}" for each in seconds)
    return " | ".join([*times, f"{np.abs(scores - expected).max():.1e}"])


if __name__ == "__main__":
    user_vectors, item_vectors = trained_vectors()
    units = item_vectors / np.linalg.norm(item_vectors, axis=1, keepdims=True)
    print("| Item vectors | Ours, µs | faiss, µs | Largest difference of scores |")
    print("|---|---|---|---|")
    print(f"| As trained | {compare(user_vectors, item_vectors)} |")
    print(f"| Scaled to one length | {compare(user_vectors, units)} |")
