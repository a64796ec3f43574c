"""The kinds of trained ranker, their stored form, and the lists that they make in tasks."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.kernels.forest import Forest
from recsys_spark.kernels.lists import Lists
from recsys_spark.recommend.ranking import MoreCandidates
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch
from recsys_spark.two_stage.features import Context, build_features
from recsys_spark.two_stage.retrieval import Candidates, CandidateSource, retrieve
from recsys_spark.two_stage.wide_deep.model import WideDeep

Columns = Callable[[str], Floats]  # gives a feature's values, by its name


class Blend(NamedTuple):
    """A weighted sum of the sources' reciprocal ranks."""

    features: list[str]
    weights: list[float]

    def scores(self, column: Columns, rows: int) -> Floats:
        scores = np.zeros(rows, np.float32)
        for name, weight in zip(self.features, self.weights, strict=True):
            scores += np.float32(weight) * column(name)
        return scores

    def contributions(self, row: Floats) -> tuple[float, Doubles]:
        """As `Forest.contributions`."""
        return 0.0, row * np.array(self.weights)


class Trees(NamedTuple):
    """Boosted trees. A score is the log-odds that the user will like the item."""

    features: list[str]
    forest: Forest

    def scores(self, column: Columns, rows: int) -> Floats:
        from recsys_spark.kernels.trees import score_forest  # the driver need not import numba

        return score_forest(self.forest, list(map(column, self.features)), rows)

    def contributions(self, row: Floats) -> tuple[float, Doubles]:
        return self.forest.contributions(row)


Ranker = Blend | Trees | WideDeep


def as_text(ranker: Ranker) -> str:
    return json.dumps(as_fields(ranker), default=np.ndarray.tolist) + "\n"


def parse(text: str) -> Ranker:
    return from_fields(json.loads(text))


def as_fields(ranker: Ranker) -> dict[str, Any]:
    fields: dict[str, Any] = ranker._asdict()
    return fields | {"forest": ranker.forest._asdict()} if isinstance(ranker, Trees) else fields


def from_fields(fields: dict[str, Any]) -> Ranker:
    if "wide" in fields:
        return WideDeep.from_fields(fields)
    if "forest" not in fields:
        return Blend(**fields)
    base, forest = fields["forest"].pop("base"), fields["forest"]
    kinds = {name: "f4" if name in ("thresholds", "values") else "i4" for name in forest}
    arrays = {name: np.array(forest[name], kinds[name]) for name in forest}
    return Trees(fields["features"], Forest(base, **arrays))


class Credit(NamedTuple):
    """An entry is from the source whose weight times its reciprocal rank there is the largest."""

    codes: list[int]  # each source's ListSource code
    weights: list[float]


def ranked_lists(
    ranker: Ranker,
    sources: dict[str, Shared[CandidateSource]],
    context: Shared[Context],
    credit: Credit,
    users: UserBatch,
    k: int | None,
    more: MoreCandidates | None = None,
) -> Sourced:
    """As `Rerank`, after the first four arguments."""
    parts = [
        _scored(ranker, each, context.value, credit, k, more) for each in retrieve(sources, users)
    ]
    lengths, items, scores, found_by = map(np.concatenate, zip(*parts, strict=True))
    return Sourced(Lists(np.concatenate([[0], np.cumsum(lengths)]), items, scores), found_by)


def _scored(
    ranker: Ranker,
    candidates: Candidates,
    context: Context,
    credit: Credit,
    k: int | None,
    more: MoreCandidates | None,
) -> tuple[Any, ...]:
    """Returns the lists' lengths, and each entry's item, score and source."""
    from recsys_spark.kernels.merging import best_entries

    added = more(candidates.items, candidates.users) if more else None
    candidates = candidates.with_more(added.lists) if added else candidates
    features, (indptr, items) = build_features(candidates, context), candidates.items
    scores = ranker.scores(lambda name: features[name](), len(items))
    kept: Any = slice(None)
    if k:
        indptr, kept, scores = best_entries(indptr, scores, k)
    ranks = np.array([source.reciprocal_ranks[kept] for source in candidates.sources.values()])
    found_by = np.array(credit.codes, np.int8)[
        (ranks.T * np.array(credit.weights, "f4")).argmax(axis=1)
    ]
    if added:
        assert not k  # or the added ones would be out of order
        found_by[~ranks.any(axis=0)] = added.sources
    return np.diff(indptr), items[kept], scores, found_by
