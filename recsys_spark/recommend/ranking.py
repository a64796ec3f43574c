"""Retrieves and orders a list: any ranker's best items, then the model's, then popular ones."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Floats, Ints, Longs, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged, entry_ranks, joined, row_ids, taken
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.sources import ListSource, Sourced
from recsys_spark.recommend.user_batch import UserBatch


class CandidateSources:
    """Retrieves candidates from a set of items, building each scorer on first use."""

    def __init__(
        self, items: pa.RecordBatch, make_scorer: Callable[[pa.RecordBatch], Scorer]
    ) -> None:
        """`items` has the columns index (ascending), popularity and features."""
        self._items, self._make_scorer = items, make_scorer

    @cached_property
    def scorer(self) -> Scorer:
        return self._make_scorer(self._items)

    def from_model(self, embeddings: pa.Array, seen: Ragged, k: int, only: ItemFilter) -> Lists:
        if not self._items:
            return _nothing(len(embeddings))
        return self.scorer.top_k(embeddings, seen, k, only)

    def popular(self, wanted: NDArray[np.bool_], seen: Ragged, k: int, only: ItemFilter) -> Lists:
        """Returns the most popular unseen items for `wanted` users. Others get empty lists."""
        return self._popular(wanted, seen, k, only) if self._items else _nothing(len(wanted))

    @cached_property
    def _popular(self) -> Callable[[NDArray[np.bool_], Ragged, int, ItemFilter], Lists]:
        """Ranks by popularity as a rank-1 model, in which each wanted user's embedding is 1."""
        from recsys_spark.kernels.top_k import ItemVectors, top_k  # the driver need not load numba

        popularity = self._items["popularity"].to_numpy()[:, None]
        items = ItemVectors(self._items["index"].to_numpy(), popularity)
        return lambda wanted, seen, k, only: top_k(
            wanted[:, None].astype(np.float32), items, seen, k, only=only
        )


def _nothing(users: int) -> Lists:
    return Lists(*Ragged.nothing(users), np.empty(0, np.float32))


# Given a ranker's candidates and their users, it returns further items for the ranker to score.
MoreCandidates = Callable[[Ragged, UserBatch], Sourced]


class Rerank(Protocol):
    def __call__(
        self, users: UserBatch, k: int | None, more: MoreCandidates | None = None
    ) -> Sourced:
        """Returns each user's best `k` candidates, or without `k` all of them in any order."""


class SecondStage(NamedTuple):
    """A trained ranker, as the tasks get it."""

    labels: list[str]  # of its sources
    with_embeddings: Callable[[Table], Table]  # adds the columns that its sources need
    rerank: Rerank


def continued(
    best: Sourced, candidates: CandidateSources, users: UserBatch, k: int, fill: bool
) -> Sourced:
    """Continues each list that the ranker left short, as `rank` would."""
    room = k - np.diff(best.lists.indptr)
    if not room.any():
        return best
    embeddings = users.embeddings.take(pa.array(np.arange(len(room)), mask=room == 0))
    rest = rank(candidates, users.without(best.lists)._replace(embeddings=embeddings), k, fill)
    return best.followed_by(rest.where(entry_ranks(rest.lists) < room[row_ids(rest.lists)]))


def rank(candidates: CandidateSources, users: UserBatch, k: int, fill: bool) -> Sourced:
    """Returns each user's ranked list, with the source of each entry."""
    lists, from_model = top_k(candidates, users.embeddings, users.seen, k, fill, users.only)
    own_source = users.table["source"].to_numpy()  # the model, or the user's friends or segment
    sources = np.column_stack([own_source, np.full_like(own_source, ListSource.POPULAR)])
    counts = np.column_stack([from_model, np.diff(lists.indptr) - from_model])
    return Sourced(lists, np.repeat(sources.reshape(-1), counts.reshape(-1)))


def top_k(
    candidates: CandidateSources,
    embeddings: pa.Array,
    seen: Ragged,
    k: int,
    fill: bool,
    only: ItemFilter = EVERY_ITEM,
) -> tuple[Lists, Longs]:
    """Returns the lists, and how many entries at the head of each came from the model."""
    lists = candidates.from_model(embeddings, seen, k, only)
    from_model = np.diff(lists.indptr)
    if fill and (from_model < k).any():
        popular = candidates.popular(from_model < k, joined(seen, lists), k, only)
        lists = joined(lists, taken(popular, k - from_model))
    return lists, from_model


class SubsetScorer:
    """Scores a subset of the items.

    They are renumbered from 0, since a scorer allocates an entry for every index up to the largest.
    """

    def __init__(
        self, items: pa.RecordBatch, make_scorer: Callable[[pa.RecordBatch], Scorer]
    ) -> None:
        self.indices: Ints = items["index"].to_numpy()
        columns = {name: items[name] for name in ("popularity", "features")}
        numbers = pa.array(np.arange(len(items), dtype=np.int32))
        self._candidates = CandidateSources(
            pa.record_batch({"index": numbers, **columns}), make_scorer
        )

    def predict(self, embeddings: pa.Array, wanted: Ragged) -> Floats:
        """Scores items of the subset, which are given by their global indices."""
        own = wanted._replace(items=positions_in(self.indices, wanted.items))
        return self._candidates.scorer.predict(embeddings, own)

    def top_k(
        self, embeddings: pa.Array, seen: Ragged, k: int, fill: bool, only: ItemFilter
    ) -> Lists:
        """Returns each user's best items in the subset. Input and output use global indices."""
        positions = positions_in(self.indices, seen.items)
        positions[positions < 0] = len(self.indices)
        lists, _ = top_k(
            self._candidates,
            embeddings,
            Ragged(seen.indptr, positions),
            k,
            fill,
            only.for_items(self.indices),
        )
        return lists._replace(items=self.indices[lists.items])
