"""The executors' half of the recommend stage: a batch of users in, their lists out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark import arrow
from recsys_spark.encoding.histories import unpack
from recsys_spark.kernels.lists import Lists, Seen, joined, taken
from recsys_spark.models.base import Ranker

# `learned` counts the items at the head of a list that came from the model. The rest are popular.
SCHEMA = "user string, items array<string>, scores array<float>, learned int"
PREDICTIONS = "user string, index int, prediction float"

_ENTRIES_PER_BATCH = 1_000_000


class Shelf:
    """Eligible items, or a share of them. It is broadcast, and a worker prepares it once."""

    def __init__(self, items: Any, make_ranker: Callable[[Any], Ranker], shared: Any) -> None:
        self._items = items.sort_by("index")  # index, id, popularity, features
        self._make_ranker = make_ranker
        self._shared = shared  # by item index: whether more than one user rated it

    def lists_for(self, users: Any, k: int, exclude_seen: bool, fill: bool) -> Iterator[Any]:
        """`users` has user, features, items and also_seen."""
        step = max(1, _ENTRIES_PER_BATCH // k)
        for start in range(0, len(users), step):
            batch = users.slice(start, step)
            rated = Seen(*unpack(batch, "items"))
            seen = joined(rated, Seen(*unpack(batch, "also_seen")))
            if not exclude_seen:
                seen = Seen.nothing(len(batch))
            learned = self._learned(batch["features"], rated, seen, k)
            lists = self._filled(learned, seen, k) if fill else learned
            yield pa.record_batch(
                {
                    "user": batch["user"],
                    "items": arrow.lists_of(lists.starts, self._ids(lists.items)),
                    "scores": arrow.lists_of(lists.starts, lists.scores),
                    "learned": np.diff(learned.starts).astype(np.int32),
                }
            )

    def predictions_for(self, users: Any) -> Iterator[Any]:
        """From features and `wanted` item indices, the scores that this shelf has for them."""
        lengths, items = users["wanted"].value_lengths().to_numpy(), users["wanted"].flatten()
        wanted = Seen(np.concatenate([[0], np.cumsum(lengths)]), items.to_numpy())
        scores = self._ranker.predict(users["features"], wanted)
        owners = users["user"].take(np.repeat(np.arange(len(users)), lengths))
        columns = {"user": owners, "index": items, "prediction": scores}
        yield pa.record_batch(columns).filter(pa.array(~np.isnan(scores)))

    def _learned(self, features: Any, rated: Seen, seen: Seen, k: int) -> Lists:
        # A user who shares no item with anyone has a vector, but only the rest of a random one.
        shared_so_far = np.concatenate([[0], np.cumsum(self._shared[rated.items])])
        alone = np.diff(shared_so_far[rated.starts]) == 0
        return self._ranker.best(
            features.take(pa.array(np.arange(len(alone)), mask=alone)), seen, k
        )

    def _filled(self, lists: Lists, seen: Seen, k: int) -> Lists:
        """Short lists go on with the most popular items that they lack."""
        room = k - np.diff(lists.starts)
        if not room.any():
            return lists
        return joined(lists, taken(self._popular(room > 0, joined(seen, lists), k), room))

    @cached_property
    def _ranker(self) -> Ranker:
        return self._make_ranker(self._items)

    @cached_property
    def _popular(self) -> Callable[[Any, Seen, int], Lists]:
        """Popularity is a model of rank 1, in which each user who wants a list has the vector 1."""
        from recsys_spark.kernels.top_k import ItemVectors, top_k  # not for the driver: numba

        popularity = self._items["popularity"].to_numpy()[:, None]
        items = ItemVectors(self._items["index"].to_numpy(), popularity)
        return lambda wanted, seen, k: top_k(wanted[:, None].astype(np.float32), items, seen, k)

    @cached_property
    def _positions(self) -> Any:
        positions = np.zeros(len(self._shared), np.int32)
        positions[self._items["index"].to_numpy()] = np.arange(len(self._items))
        return positions

    def _ids(self, indices: Any) -> Any:
        return self._items["id"].take(self._positions[indices])
