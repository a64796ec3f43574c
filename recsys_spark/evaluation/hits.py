"""The executors' half of the ranking metrics: from a batch of users to each metric's sums."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.kernels.ratios import SUMS, sums_of
from recsys_spark.spark import arrow

SCHEMA = ", ".join(["metric string", *(f"{name} double" for name in SUMS)])


def names(ks: list[int]) -> list[str]:
    """The metrics, in the order in which they are shown."""
    none = np.empty(0, np.int64)
    at_k = (f"{name}@{k}" for k in ks for name, *_ in _terms(none, none, none, none, k))
    return [*at_k, "user_coverage", "personal_coverage"]


def tally(ks: list[int], users: Any) -> list[Any]:
    """`users` has `wanted`, `items` (null without a list) and `personal`."""
    wanted, listed = (arrow.lengths_of(users[name]) for name in ("wanted", "items"))
    owners, ranks = _hits(users["items"], users["wanted"])
    sums = {
        f"{name}@{k}": sums_of(*terms)
        for k in ks
        for name, *terms in _terms(owners[ranks < k], ranks[ranks < k], wanted, listed, k)
    }
    sums["user_coverage"] = sums_of(listed > 0)
    sums["personal_coverage"] = sums_of(users["personal"].to_numpy(zero_copy_only=False))
    return [pa.record_batch([list(sums), *zip(*sums.values(), strict=True)], ["metric", *SUMS])]


def _hits(lists: Any, wanted: Any) -> tuple[Any, Any]:
    """The user and the rank, from 0, of each listed item that is wanted, in that order."""
    relevant, lengths = wanted.flatten().dictionary_encode(), arrow.lengths_of(lists)
    codes = pc.index_in(lists.flatten(), relevant.dictionary).fill_null(-1).to_numpy()
    users = np.arange(len(lists))
    owners = np.repeat(users, lengths)
    keys = np.repeat(users, arrow.lengths_of(wanted)) << 32 | relevant.indices.to_numpy()
    places = np.flatnonzero(codes >= 0)
    places = places[np.isin(owners[places] << 32 | codes[places], keys)]
    return owners[places], places - (np.cumsum(lengths) - lengths)[owners[places]]


def _terms(owners: Any, ranks: Any, wanted: Any, listed: Any, k: int) -> Iterator[tuple[Any, ...]]:
    """Each metric's name, its x for each user, and its y unless that is 1."""

    def per_user(values: Any = None) -> Any:
        return np.bincount(owners, values, len(wanted))

    hits, gains = per_user(), 1 / np.log2(np.arange(k) + 2)
    hits_so_far = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    shown = np.where(listed > 0, np.minimum(listed, k), k)  # no list is K misses
    yield "ndcg", per_user(gains[ranks]) / np.cumsum(gains)[np.minimum(wanted, k) - 1]
    yield "map", per_user(hits_so_far / (ranks + 1)) / wanted
    yield "hit_rate", hits > 0
    yield "precision", hits / k
    yield "recall", hits / wanted
    yield "f1", 2 * hits / (k + wanted)
    yield "pooled_precision", hits, shown
    yield "pooled_recall", hits, wanted
    yield "pooled_f1", 2 * hits, shown + wanted
