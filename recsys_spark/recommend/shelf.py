"""The executors' half of the recommend stage: a batch of users in, their lists out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import Broadcast

from recsys_spark import arrow
from recsys_spark.encoding.histories import unpack
from recsys_spark.kernels.lists import Seen, joined
from recsys_spark.models.base import Ranker
from recsys_spark.recommend.mixing import FreshInterest, NewItems
from recsys_spark.recommend.ranking import Ranking
from recsys_spark.recommend.sources import Source, Sourced

SCHEMA = "user string, items array<string>, scores array<float>, sources array<tinyint>"
PREDICTIONS = "user string, index int, prediction float"

_ENTRIES_PER_BATCH = 1_000_000


class Rules(NamedTuple):
    k: int
    exclude_seen: bool
    fill: bool


@dataclass
class Shelf:
    """Eligible items, or a share of them. It is broadcast, and a worker prepares it once."""

    items: Any  # index (ascending), id, popularity, features
    make_ranker: Callable[[Any], Ranker]
    shared: Any  # by item index: whether more than one user rated it
    fresh: FreshInterest | None = None
    new: NewItems | None = None

    def lists_for(self, users: Any, rules: Rules) -> Iterator[Any]:
        """`users` has user, features, their source, items and also_seen.

        For fresh interest it also has `touched`, and for new items `seen_new`.
        """
        step = max(1, _ENTRIES_PER_BATCH // rules.k)
        for start in range(0, len(users), step):
            batch = users.slice(start, step)
            lists, sources = self._lists(batch, rules)
            columns = {"items": self._ids(lists.items), "scores": lists.scores, "sources": sources}
            as_lists = {name: arrow.lists_of(lists.starts, each) for name, each in columns.items()}
            yield pa.record_batch({"user": batch["user"], **as_lists})

    def predictions_for(self, users: Any) -> Iterator[Any]:
        """From features and `wanted` item indices, the scores that this shelf has for them."""
        lengths, items = users["wanted"].value_lengths().to_numpy(), users["wanted"].flatten()
        wanted = Seen(np.concatenate([[0], np.cumsum(lengths)]), items.to_numpy())
        scores = self._ranking.ranker.predict(users["features"], wanted)
        owners = users["user"].take(np.repeat(np.arange(len(users)), lengths))
        columns = {"user": owners, "index": items, "prediction": scores}
        yield pa.record_batch(columns).filter(pa.array(~np.isnan(scores)))

    def _lists(self, users: Any, rules: Rules) -> Sourced:
        rated, own_source = Seen(*unpack(users, "items")), users["source"].to_numpy()
        seen = joined(rated, Seen(*unpack(users, "also_seen")))
        seen = seen if rules.exclude_seen else Seen.nothing(len(users))
        # A user who shares no item with anyone has a vector, but only the rest of a random one.
        shared_so_far = np.concatenate([[0], np.cumsum(self.shared[rated.items])])
        alone = (np.diff(shared_so_far[rated.starts]) == 0) & (own_source == Source.MODEL)
        features = users["features"].take(pa.array(np.arange(len(users)), mask=alone))

        lists, learned = self._ranking.best(features, seen, rules.k, rules.fill)
        runs = np.column_stack([learned, np.diff(lists.starts) - learned]).reshape(-1)
        both = np.column_stack([own_source, np.full_like(own_source, Source.POPULAR)]).reshape(-1)
        made = Sourced(lists, np.repeat(both, runs))
        if self.fresh:
            made = self.fresh.mixed(made, features, users["touched"], seen, rules.k)
        if self.new:
            made = self.new.mixed(made, features, users["seen_new"], rules.k)
        return made

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.items, self.make_ranker)

    @cached_property
    def _names(self) -> tuple[Any, Any]:
        """Every id, and by index where each stands."""
        tables = [self.items, self.new.items] if self.new else [self.items]
        indices = np.concatenate([table["index"].to_numpy() for table in tables])
        positions = np.zeros(indices.max() + 1, np.int32)
        positions[indices] = np.arange(len(indices))
        return pa.concat_arrays([table["id"] for table in tables]), positions

    def _ids(self, indices: Any) -> Any:
        ids, positions = self._names
        return ids.take(positions[indices])


def lists_from(shelf: Broadcast[Shelf], rules: Rules, users: Any) -> Iterator[Any]:
    return shelf.value.lists_for(users, rules)


def predictions_from(shelf: Broadcast[Shelf], users: Any) -> Iterator[Any]:
    return shelf.value.predictions_for(users)
