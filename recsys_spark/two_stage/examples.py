"""Labelled candidates, from which a ranker learns. A case is one user at one cut-off."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.shown import SHOWN_LATER, Shown
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.kernels.lists import (
    Lookup,
    Ragged,
    entry_ranks,
    kept_indptr,
    row_ids,
    select_rows,
    where,
)
from recsys_spark.kernels.ndcg import ideal_gains, ndcg
from recsys_spark.recommend.groups.choice import MemberChoice
from recsys_spark.recommend.user_batch import ItemFacts, UserBatch
from recsys_spark.two_stage.content_features import is_from_catalogue
from recsys_spark.two_stage.features import Context, build_features, rank_feature, source_label
from recsys_spark.two_stage.retrieval import Candidates, CandidateSource, retrieve

K = 20  # rankers are compared by NDCG at this length

# An item that was shown in vain is surely not wanted. One that was never shown may be.
_WEIGHT_OF_A_REAL_NEGATIVE = 10

_USERS_AT_A_TIME = 2000

Flags = NDArray[np.bool_]


class Examples(NamedTuple):
    """Case c has the rows from `indptr[c]` up to `indptr[c + 1]`, one for each candidate.

    A case in which no candidate is relevant keeps no rows, since every ranker scores 0 on it.
    """

    ids: pa.Array  # of each case's user
    users: Doubles  # a hash of that id, in [0, 1)
    relevant: Longs  # the number of its relevant items, among the candidates or not
    indptr: Longs
    labels: Flags
    weights: Floats  # 1, or more for a negative that was shown
    features: dict[str, Floats]

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        return cls(
            pa.concat_arrays([part.ids for part in parts]),
            np.concatenate([part.users for part in parts]),
            np.concatenate([part.relevant for part in parts]),
            np.concatenate([[0], np.cumsum(lengths)]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            {
                name: np.concatenate([part.features[name] for part in parts])
                for name in parts[0].features
            },
        )

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(source_label, self.features))))

    def for_rows(self, of_cases: NDArray) -> NDArray:
        return np.repeat(of_cases, np.diff(self.indptr))

    def select_rows(self, kept: Flags) -> Examples:
        """Keeps some rows, and every case."""
        if kept.all():
            return self
        return self._at_rows(kept_indptr(self.indptr, kept), np.flatnonzero(kept))

    def _at_rows(self, indptr: Longs, rows: NDArray) -> Examples:
        features = {name: values.take(rows) for name, values in self.features.items()}
        by_row = self.labels[rows], self.weights[rows], features
        return Examples(self.ids, self.users, self.relevant, indptr, *by_row)

    def select_cases(self, kept: Flags) -> Examples:
        return self if kept.all() else self._at_cases(np.flatnonzero(kept))

    def first_cases(self, count: int) -> Examples:
        """Copies nothing."""
        cases, rows = slice(count), slice(self.indptr[count])
        by_case = self.ids[cases], self.users[cases], self.relevant[cases], self.indptr[: count + 1]
        features = {name: values[rows] for name, values in self.features.items()}
        return Examples(*by_case, self.labels[rows], self.weights[rows], features)

    def in_order(self) -> Examples:
        """Sorts the cases by their users' hashes, since Spark's row order varies."""
        order = pc.sort_indices(
            pa.table({"hash": self.users, "id": self.ids}),
            [("hash", "ascending"), ("id", "ascending")],
        ).to_numpy()
        return self if (np.diff(order) == 1).all() else self._at_cases(order.astype(np.intp))

    def _at_cases(self, cases: Longs) -> Examples:
        numbers = np.arange(len(self.labels), dtype=np.int32)
        indptr, entries = select_rows(Ragged(self.indptr, numbers), cases)
        return self._at_rows(indptr, entries.astype(np.intp))._replace(
            ids=self.ids.take(cases), users=self.users[cases], relevant=self.relevant[cases]
        )

    def found_by(self, sources: Sequence[str]) -> Flags:
        found = (self.features[rank_feature(label)] > 0 for label in sources)
        return np.logical_or.reduce([np.zeros_like(self.labels), *found])

    def select_sources(self, sources: Sequence[str]) -> Examples:
        """Returns the examples as they would be if there were only these sources."""
        if list(sources) == self.sources:
            return self
        names = (name for name in self.features if source_label(name) in (None, *sources))
        fewer = self._replace(features={name: self.features[name] for name in names})
        return fewer.select_rows(self.found_by(sources))

    def without_catalogue(self, content_sources: Sequence[str]) -> Examples:
        """Returns the examples as they would be without those sources and the catalogue."""
        features = {k: v for k, v in self.features.items() if not is_from_catalogue(k)}
        others = [label for label in self.sources if label not in content_sources]
        return self._replace(features=features).select_sources(others)

    def ideal_gains(self) -> Doubles:
        return ideal_gains(self.relevant, K)

    def ndcg(self, scores: Floats) -> Doubles:
        """Returns each case's NDCG when its candidates are ordered by `scores`."""
        from recsys_spark.kernels.merging import best_entries

        best = best_entries(self.indptr, scores, K)
        hits = self.labels[best.items]
        return ndcg(row_ids(best)[hits], entry_ranks(best)[hits], self.relevant, K)


def in_larger_batches(
    label: Callable[[pa.RecordBatch], Iterable[Examples]], _: int, users: Iterable[pa.RecordBatch]
) -> Iterator[Examples]:
    """A sample leaves only a few users in each batch of histories."""
    for table in arrow.in_tables(users, _USERS_AT_A_TIME):
        yield from label(arrow.one_batch(table))


def labelled(
    sources: dict[str, Shared[CandidateSource]],
    context: Shared[Context],
    filters: Shared[tuple[ItemFacts | None, MemberChoice | None]],
    seen_by: int,
    table: pa.RecordBatch,
) -> Iterator[Examples]:
    """Yields the examples of a batch of users, which also has the columns of their labels.

    With `ItemFacts`, it has each user's `stores` too.
    """
    users = UserBatch.from_table(table, context.value.co_rated, seen_by)
    facts, choice = filters.value
    if facts:
        users = users._replace(only=facts.filter_for(table, "stores"))
    for candidates in retrieve(sources, choice.prepared(users) if choice else users):
        yield _examples(candidates, context.value)


def _examples(candidates: Candidates, context: Context) -> Examples:
    table, items = candidates.users.table, candidates.items
    wanted = Ragged(*arrow.unpack_cells(table["labels"], "<i4"))
    is_new = ~np.isin(_keys(wanted), _keys(candidates.users.seen))
    relevant = np.bincount(row_ids(wanted)[is_new], minlength=len(table))
    labels = Lookup(where(wanted, wanted.items >= 0), items).is_there()
    features = {name: compute() for name, compute in build_features(candidates, context).items()}
    ids, weights = table["user"].cast(pa.string()), _weights(table, items, labels)
    found = Examples(
        ids, table["draw"].to_numpy(), relevant, items.indptr, labels, weights, features
    )
    has_hit = np.bincount(row_ids(items)[labels], minlength=len(table)) > 0
    return found.select_rows(found.for_rows(has_hit)).select_cases(relevant > 0)


def _weights(users: pa.RecordBatch, items: Ragged, labels: Flags) -> Floats:
    """A shown negative has its full weight if it had the exposure of an average impression."""
    weights = np.ones(len(labels), np.float32)
    if shown := Shown.from_batch(users, SHOWN_LATER):
        exposure = Lookup(shown.items, items).values(np.minimum(shown.exposure, 1), 0)
        weights += (_WEIGHT_OF_A_REAL_NEGATIVE - 1) * exposure * ~labels
    return weights


def _keys(lists: Ragged) -> Longs:
    """A number for each user and item. An unknown item's index of -1 matches no other."""
    return (row_ids(lists) << 32) + lists.items
