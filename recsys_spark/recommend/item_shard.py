"""The executors' half of the recommend stage: one task takes users through all four steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast

from recsys_spark.impressions.shown import MOST_OF_A_USER
from recsys_spark.kernels.lists import Seen
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.candidates import CandidateSources
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.ranking import Rerank, continued, rank
from recsys_spark.recommend.rules import Rule
from recsys_spark.recommend.sinking import Ignored
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch

PREDICTIONS = "user string, index int, prediction float"

_ENTRIES_PER_BATCH = 1_000_000


class ListOptions(NamedTuple):
    """The lists' length, what makes an item seen, whether to add popular ones, and any ranker."""

    k: int
    seen_by: int  # from `Encoded.seen_by`
    fill: bool
    rerank: Rerank | None = None


@dataclass
class ItemShard:
    """The eligible items, or as many as fit in one broadcast. A worker builds its scorer once."""

    items: pa.RecordBatch  # columns: index (ascending), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    co_rated: NDArray[np.bool_]  # by item index: whether more than one user rated it
    sink_after: float = 0  # see `sinking`; it acts before the rules
    rules: list[Rule] = field(default_factory=list)  # applied in this order
    unrated_items: list[pa.RecordBatch] = field(default_factory=list)  # those that rules insert

    def lists_for(self, table: pa.RecordBatch, options: ListOptions) -> Iterator[pa.RecordBatch]:
        """Yields the lists, in `decoding.SCHEMA`, of a batch from `users.with_embeddings`."""
        step = max(1, _ENTRIES_PER_BATCH // (options.k + MOST_OF_A_USER * bool(self.sink_after)))
        for start in range(0, len(table), step):
            users = UserBatch.of(table.slice(start, step), self.co_rated, options.seen_by)
            if ignored := Ignored.of(users, self.sink_after):
                lists = ignored.sunk(
                    self._ranked(users, ignored.depth(options.k), options), options.k
                )
            else:
                lists = self._ranked(users, options.k, options)
            for rule in self.rules:
                lists = rule.apply(lists, users, options.k)
            yield self._decoder.decode(users.table["user"], lists)

    def _ranked(self, users: UserBatch, k: int, options: ListOptions) -> Sourced:
        how = self._candidates, users, k, options.fill
        return continued(options.rerank(users, k), *how) if options.rerank else rank(*how)

    def predictions_for(self, users: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Scores each user's `wanted` item indices, leaving out those that this shard lacks."""
        lengths, items = users["wanted"].value_lengths().to_numpy(), users["wanted"].flatten()
        wanted = Seen(np.concatenate([[0], np.cumsum(lengths)]), items.to_numpy())
        scores = self._candidates.scorer.predict(users["features"], wanted)
        owners = users["user"].take(np.repeat(np.arange(len(users)), lengths))
        columns = {"user": owners, "index": items, "prediction": scores}
        yield pa.record_batch(columns).filter(pa.array(~np.isnan(scores)))

    @cached_property
    def _candidates(self) -> CandidateSources:
        return CandidateSources(self.items, self.make_scorer)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder([self.items, *self.unrated_items])


def lists_from(
    shard: Broadcast[ItemShard], options: ListOptions, users: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    return shard.value.lists_for(users, options)


def predictions_from(
    shard: Broadcast[ItemShard], users: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    return shard.value.predictions_for(users)
