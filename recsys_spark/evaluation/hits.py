"""The tasks of an evaluation: they mark test pairs, and sum the terms of the metrics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.histories import unpack
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.lists import kept_indptr
from recsys_spark.kernels.ndcg import ndcg
from recsys_spark.kernels.ratios import ratio_sums

TEST_PAIRS = "user string, item string, rating float, day date, relevant bool"
WANTED = "user string, wanted array<string>, ages array<int>, activity int"
LISTED = "items array<string>, personal bool"  # a case has these after the columns of its user


def as_test_pairs(least: float, pairs: pa.RecordBatch) -> list[pa.RecordBatch]:
    """A pair is relevant if its rating is at least `least`."""
    days = pairs["day"] if "day" in pairs.schema.names else pa.nulls(len(pairs), pa.date32())
    relevant = pairs["rating"].to_numpy() >= np.float32(least)
    return [
        arrow.with_columns(pairs.select(["user", "item", "rating"]), day=days, relevant=relevant)
    ]


def with_known(pairs: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [arrow.with_columns(pairs, known=pairs["known"].is_valid())]


def activity_groups(bounds: tuple[int, ...], users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Numbers the users' groups by their counts of ratings."""
    groups = np.searchsorted(bounds, np.diff(unpack(users, "items")[0]), side="right")
    return [pa.record_batch({"user": users["user"], "activity": groups.astype(np.int32)})]


def as_wanted(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Takes `pairs`, lists of item and age. An item or a user without a rating is in group 0."""
    indptr, (items, ages) = arrow.list_indptr(users["pairs"]), users["pairs"].flatten().flatten()
    lists = {
        "wanted": arrow.to_lists(indptr, items),
        "ages": arrow.to_lists(indptr, ages.fill_null(0)),
    }
    activity = users["activity"].fill_null(0)
    return [pa.record_batch({"user": users["user"], **lists, "activity": activity})]


def as_cases(k: int, kept: list[str], users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """A list is personal unless it is empty, or its published `sources` start with popular."""
    personal = arrow.list_lengths(users["items"]) > 0
    if "sources" in users.schema.names:
        firsts = pc.list_slice(users["sources"], 0, 1).flatten()
        personal[personal] = arrow.to_numpy(pc.not_equal(firsts, "popular"))
    items = pc.list_slice(users["items"], 0, k)
    return [arrow.with_columns(users.select(kept), items=items, personal=personal)]


def names(ks: list[int]) -> list[str]:
    """Returns the metrics' names in display order."""
    none = np.empty(0, np.int64)
    at_k = (f"{name}@{k}" for k in ks for name, *_ in _terms(none, none, none, none, k))
    return [*at_k, "user_coverage", "personal_coverage"]


def tally(ks: list[int], users: pa.RecordBatch) -> Doubles:
    """Returns a row of SUMS for each of the metrics' `names`.

    `users` has the column `cases`, a list of wanted, items (null without a list) and personal.
    """
    cases = pa.RecordBatch.from_struct_array(users["cases"].flatten())
    rows = pc.list_parent_indices(users["cases"]).to_numpy()

    def by_user(x: NDArray[Any], y: NDArray[Any] | None = None) -> list[float]:
        return ratio_sums(np.bincount(rows, x), np.bincount(rows, y))

    wanted, listed = (arrow.list_lengths(cases[name]) for name in ("wanted", "items"))
    owners, ranks = _hits(cases["items"], cases["wanted"])
    sums = {
        f"{name}@{k}": by_user(*terms)
        for k in ks
        for name, *terms in _terms(owners[ranks < k], ranks[ranks < k], wanted, listed, k)
    }
    sums["user_coverage"] = by_user(listed > 0)
    sums["personal_coverage"] = by_user(cases["personal"].to_numpy(zero_copy_only=False))
    return np.array([*sums.values()])


def group_sums(k: int, item_groups: int, user_groups: int, users: pa.RecordBatch) -> Doubles:
    """Returns the SUMS of NDCG@k for each group of items, and then for each group of users.

    `users` has the column `cases`, a list of wanted, items, ages and activity.
    """
    cases = pa.RecordBatch.from_struct_array(users["cases"].flatten())
    rows, wanted = pc.list_parent_indices(users["cases"]).to_numpy(), cases["wanted"]
    ages = cases["ages"].flatten().to_numpy()
    activity = cases["activity"].to_numpy().repeat(arrow.list_lengths(wanted))

    def sums_for(is_kept: NDArray[np.bool_]) -> list[float]:
        indptr = kept_indptr(arrow.list_indptr(wanted), is_kept)
        found = _hits(cases["items"], arrow.to_lists(indptr, wanted.flatten().filter(is_kept)))
        values = ndcg(*found, np.maximum(np.diff(indptr), 1), k)
        totals, counts = np.bincount(rows, values), np.bincount(rows, np.diff(indptr) > 0)
        return ratio_sums(totals[counts > 0], counts[counts > 0])

    groups = [ages == each for each in range(item_groups)]
    groups += [activity == each for each in range(user_groups)]
    return np.array(list(map(sums_for, groups)))


def case_ndcg(k: int, cases: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Returns the columns user, night and ndcg, for lists of at most `k` items."""
    values = ndcg(*_hits(cases["items"], cases["wanted"]), arrow.list_lengths(cases["wanted"]), k)
    return [cases.select(["user", "night"]).append_column("ndcg", pa.array(values))]


def gain_sums(nights: int, users: pa.RecordBatch) -> tuple[Doubles, Doubles]:
    """Returns the SUMS of the gain over `baseline`, and each night's sum of `ndcg` and of cases."""
    cases, rows = arrow.explode(users, "cases"), pc.list_parent_indices(users["cases"]).to_numpy()
    own, night = cases["ndcg"].to_numpy(), cases["night"].to_numpy()
    gains = ratio_sums(np.bincount(rows, own - cases["baseline"].to_numpy()), np.bincount(rows))
    return np.array(gains), np.array([np.bincount(night, each, nights) for each in (own, None)])


def error_sums(users: pa.RecordBatch) -> Doubles:
    """Returns the SUMS of the squared and of the absolute errors."""
    pairs, rows = arrow.explode(users, "pairs"), pc.list_parent_indices(users["pairs"]).to_numpy()
    errors = pairs["prediction"].to_numpy().astype(float) - pairs["rating"].to_numpy()
    return np.array(
        [
            ratio_sums(np.bincount(rows, each), np.bincount(rows))
            for each in (errors**2, abs(errors))
        ]
    )


def _hits(lists: pa.Array, wanted: pa.Array) -> tuple[Longs, Longs]:
    """Returns the user's row and the 0-based rank of each hit, sorted by user and then rank."""
    relevant, lengths = wanted.flatten().dictionary_encode(), arrow.list_lengths(lists)
    codes = pc.index_in(lists.flatten(), relevant.dictionary).fill_null(-1).to_numpy()
    users = np.arange(len(lists))
    owners = np.repeat(users, lengths)
    keys = np.repeat(users, arrow.list_lengths(wanted)) << 32 | relevant.indices.to_numpy()
    places = np.flatnonzero(codes >= 0)
    places = places[np.isin(owners[places] << 32 | codes[places], keys)]
    return owners[places], places - (np.cumsum(lengths) - lengths)[owners[places]]


def _terms(
    owners: Longs, ranks: Longs, wanted: NDArray[np.integer], listed: NDArray[np.integer], k: int
) -> Iterator[tuple[Any, ...]]:
    """Yields each metric's name, per-user numerators and, unless they are 1, denominators."""

    def per_user(values: Doubles | None = None) -> NDArray[Any]:
        return np.bincount(owners, values, len(wanted))

    hits = per_user()
    hits_so_far = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    # A user without a list counts as K misses.
    shown = np.where(listed > 0, np.minimum(listed, k), k)
    yield "ndcg", ndcg(owners, ranks, wanted, k)
    yield "map", per_user(hits_so_far / (ranks + 1)) / wanted
    yield "hit_rate", hits > 0
    yield "precision", hits / k
    yield "recall", hits / wanted
    yield "f1", 2 * hits / (k + wanted)
    yield "pooled_precision", hits, shown
    yield "pooled_recall", hits, wanted
    yield "pooled_f1", 2 * hits, shown + wanted
