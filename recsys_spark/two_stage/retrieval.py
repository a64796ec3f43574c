"""Retrieves a batch of users' candidates from every source, in tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.histories import History
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Lists, Ragged, joined
from recsys_spark.models.base import Scorer
from recsys_spark.models.embedders import Embedder
from recsys_spark.recommend.user_batch import UserBatch

CANDIDATES = 100  # from each source

_RECIPROCAL_RANKS = (10 / (np.arange(CANDIDATES) + 10)).astype(np.float32)  # the first has 1
_USERS_AT_A_TIME = 512  # their features take about 30 MB


@dataclass
class CandidateSource:
    """One model with its eligible items. A worker builds its scorer once."""

    items: pa.RecordBatch  # columns: index (ascending), features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    embed: Embedder
    width: int = 0  # of the main model's factors, if it is that model and has some

    @cached_property
    def scorer(self) -> Scorer:
        return self.make_scorer(self.items)


class Retrieved(NamedTuple):
    """What one source gave for a batch of users."""

    source: CandidateSource
    embeddings: pa.Array
    lists: Lists
    reciprocal_ranks: Floats  # of each of the batch's candidates; 0 if this source lacks it


class Candidates(NamedTuple):
    users: UserBatch
    history: History
    items: Ragged  # each user's candidates
    sources: dict[str, Retrieved]

    def with_more(self, items: Ragged | Lists) -> Candidates:
        """Adds candidates that no source has found. The others' features stay as they are."""
        places = np.repeat(self.items.indptr[1:], np.diff(items.indptr))
        sources = {
            label: each._replace(reciprocal_ranks=np.insert(each.reciprocal_ranks, places, 0))
            for label, each in self.sources.items()
        }
        return self._replace(items=joined(self.items, items), sources=sources)


def retrieve(sources: dict[str, Shared[CandidateSource]], users: UserBatch) -> Iterator[Candidates]:
    """Yields the candidates of a few hundred users at a time. One without ratings has none."""
    for start in range(0, len(users.table), _USERS_AT_A_TIME):
        yield _candidates(sources, users.part(start, _USERS_AT_A_TIME))


def _candidates(sources: dict[str, Shared[CandidateSource]], users: UserBatch) -> Candidates:
    from recsys_spark.kernels.merging import union  # the driver need not import numba

    history = History.from_batch(users.table)
    rated = pa.array(np.arange(len(users.table)), mask=np.diff(history.indptr) == 0)
    table = users.table.drop_columns("features").append_column("features", users.embeddings)
    found = {}
    for label, source in sources.items():
        embeddings = source.value.embed(table).take(rated)
        lists = source.value.scorer.top_k(embeddings, users.seen, CANDIDATES, users.only)
        found[label] = source.value, embeddings, lists
    items, ranks = union([lists for *_, lists in found.values()], _RECIPROCAL_RANKS)
    retrieved = {label: Retrieved(*found[label], ranks[at]) for at, label in enumerate(found)}
    return Candidates(users, history, items, retrieved)
