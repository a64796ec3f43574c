"""Held-out NDCG@20, in plain NumPy and pandas, the same for every contender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

K = 20


def held_out(table: Path) -> dict[str, set[str]]:
    return pd.read_parquet(table / "held_out.parquet").groupby("user")["item"].agg(set).to_dict()


def ndcg(lists: Mapping[str, Sequence[str]], wanted: dict[str, set[str]]) -> float:
    gains = 1 / np.log2(np.arange(K) + 2)
    total = 0.0
    for user, items in wanted.items():
        found = [rank for rank, item in enumerate(lists[user][:K]) if item in items]
        total += gains[found].sum() / gains[: len(items)].sum()
    return total / len(wanted)


def ndcg_of_run(run: Path, table: Path) -> float:
    wanted = held_out(table)
    chosen = [("user", "in", list(wanted))]
    lists = pd.read_parquet(run / "recommendations", columns=["user", "items"], filters=chosen)
    return ndcg(dict(zip(lists["user"], lists["items"], strict=True)), wanted)


class Ratings:
    """The table as a matrix of log2(1 + plays)."""

    def __init__(self, table: Path) -> None:
        log = pd.read_parquet(table / "log", read_dictionary=["user", "item"])
        self.users, self.items = log["user"].cat.categories, log["item"].cat.categories
        cells = log["user"].cat.codes, log["item"].cat.codes
        self.matrix = sparse.csr_matrix((log["plays"].astype(np.float32), cells))
        self.matrix.data = np.log2(1 + self.matrix.data)
        self._wanted = held_out(table)

    def ndcg_of_factors(self, users: Any, items: Any) -> float:
        lists, names, item_ids = {}, list(self._wanted), self.items.to_numpy()
        for start in range(0, len(names), 256):
            some = names[start : start + 256]
            rows = self.users.get_indexer(some)
            costs = -users[rows] @ items.T
            costs[self.matrix[rows].nonzero()] = np.inf
            for name, cost in zip(some, costs, strict=True):
                best = np.argpartition(cost, K)[:K]
                lists[name] = item_ids[best[np.argsort(cost[best])]]
        return ndcg(lists, self._wanted)
