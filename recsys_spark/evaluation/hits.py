"""Computes the sums behind the ranking metrics, on executors, for a batch of users."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.ratios import SUMS, sums_of

SCHEMA = ", ".join(["metric string", *(f"{name} double" for name in SUMS)])


def names(ks: list[int]) -> list[str]:
    """Returns the metrics' names in display order."""
    none = np.empty(0, np.int64)
    at_k = (f"{name}@{k}" for k in ks for name, *_ in _terms(none, none, none, none, k))
    return [*at_k, "user_coverage", "personal_coverage"]


def tally(ks: list[int], users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Returns a row of sums for each metric, in SCHEMA.

    `users` has the column `cases`, a list of wanted, items (null without a list) and personal.
    """
    cases = pa.RecordBatch.from_struct_array(users["cases"].flatten())
    rows = pc.list_parent_indices(users["cases"]).to_numpy()

    def by_user(x: NDArray[Any], y: NDArray[Any] | None = None) -> list[float]:
        return sums_of(np.bincount(rows, x), np.bincount(rows, y))

    wanted, listed = (arrow.lengths_of(cases[name]) for name in ("wanted", "items"))
    owners, ranks = _hits(cases["items"], cases["wanted"])
    sums = {
        f"{name}@{k}": by_user(*terms)
        for k in ks
        for name, *terms in _terms(owners[ranks < k], ranks[ranks < k], wanted, listed, k)
    }
    sums["user_coverage"] = by_user(listed > 0)
    sums["personal_coverage"] = by_user(cases["personal"].to_numpy(zero_copy_only=False))
    return [pa.record_batch([list(sums), *zip(*sums.values(), strict=True)], ["metric", *SUMS])]


def ndcg(k: int, cases: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Returns the columns label, user, night and ndcg, for lists of at most `k` items."""
    wanted, listed = (arrow.lengths_of(cases[name]) for name in ("wanted", "items"))
    _, values = next(_terms(*_hits(cases["items"], cases["wanted"]), wanted, listed, k))
    return [cases.select(["label", "user", "night"]).append_column("ndcg", pa.array(values))]


def _hits(lists: pa.Array, wanted: pa.Array) -> tuple[Longs, Longs]:
    """Returns the user's row and the 0-based rank of each hit, sorted by user and then rank."""
    relevant, lengths = wanted.flatten().dictionary_encode(), arrow.lengths_of(lists)
    codes = pc.index_in(lists.flatten(), relevant.dictionary).fill_null(-1).to_numpy()
    users = np.arange(len(lists))
    owners = np.repeat(users, lengths)
    keys = np.repeat(users, arrow.lengths_of(wanted)) << 32 | relevant.indices.to_numpy()
    places = np.flatnonzero(codes >= 0)
    places = places[np.isin(owners[places] << 32 | codes[places], keys)]
    return owners[places], places - (np.cumsum(lengths) - lengths)[owners[places]]


def _terms(
    owners: Longs, ranks: Longs, wanted: NDArray[np.integer], listed: NDArray[np.integer], k: int
) -> Iterator[tuple[Any, ...]]:
    """Yields each metric's name, per-user numerators and, unless they are 1, denominators."""

    def per_user(values: Doubles | None = None) -> NDArray[Any]:
        return np.bincount(owners, values, len(wanted))

    hits, gains = per_user(), 1 / np.log2(np.arange(k) + 2)
    hits_so_far = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    # A user without a list counts as K misses.
    shown = np.where(listed > 0, np.minimum(listed, k), k)
    yield "ndcg", per_user(gains[ranks]) / np.cumsum(gains)[np.minimum(wanted, k) - 1]
    yield "map", per_user(hits_so_far / (ranks + 1)) / wanted
    yield "hit_rate", hits > 0
    yield "precision", hits / k
    yield "recall", hits / wanted
    yield "f1", 2 * hits / (k + wanted)
    yield "pooled_precision", hits, shown
    yield "pooled_recall", hits, wanted
    yield "pooled_f1", 2 * hits, shown + wanted
