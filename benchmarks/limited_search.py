"""python -m benchmarks.limited_search RUN: what the ranker's ALS sources miss by searching less.

RUN is a run's folder, such as the one that a suite's last night leaves in out/bench/SUITE/work.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.top_k import ItemVectors, top_k
from recsys_spark.models.factors import MOST_SEARCHED

USERS, DEPTHS = 5000, (10, 100)


def vectors(folder: Path, most: int | None = None) -> tuple[Any, Any]:
    """Users' indices follow their ids, so every n-th one is a fair sample."""
    table = pd.read_parquet(folder).sort_values("id")
    table = table[:: max(1, len(table) // most)] if most else table
    return table["id"].to_numpy(), np.stack(table["features"])


def recall(users: Any, items: ItemVectors, k: int) -> float:
    """The share of the exact top k that the limited search finds."""
    exact, limited = (
        top_k(users, each, Ragged.nothing(len(users)), k).items.reshape(-1, k)
        for each in (items, items.longest(MOST_SEARCHED))
    )
    return float((exact[:, :, None] == limited[:, None, :]).any(axis=2).mean())


if __name__ == "__main__":
    run = Path(sys.argv[1])
    _, user_vectors = vectors(run / "model/userFactors", USERS)
    for source in ("model", "candidates/als_trending"):
        if (folder := run / source / "itemFactors").exists():
            item_vectors = ItemVectors(*vectors(folder))
            found = (f"{recall(user_vectors, item_vectors, k):.1%} of the top {k}" for k in DEPTHS)
            print(f"{source}: {', '.join(found)}")
