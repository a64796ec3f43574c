"""Step 3: rules that change ranked lists. `sharding` builds those that the config asks for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.kernels.arrays import Longs, positions_in
from recsys_spark.kernels.lists import Seen, of_users, owners_of, ranks_of, taken
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, Sourced, insert_at_slots
from recsys_spark.recommend.user_batch import UserBatch
from recsys_spark.spark import arrow


class Rule(Protocol):
    def apply(self, lists: Sourced, users: UserBatch, k: int) -> Sourced:
        """Returns the users' lists after the rule, with at most `k` entries each."""


def slots(share: float, k: int) -> int:
    """Returns the number of entries that `share` of a list of `k` comes to, at least one."""
    return max(1, round(share * k))


@dataclass
class FreshInterest:
    """Inserts items from the categories that each user has just shown interest in.

    It adds up to `share` of a list, but takes no category beyond `max_share` of it.
    """

    items: pa.RecordBatch  # columns: index (ascending), popularity, features, categories
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float
    max_share: float
    fill: bool = True

    def apply(self, lists: Sourced, users: UserBatch, k: int) -> Sourced:
        return self.mixed(lists, users.embeddings, users.table["touched"], users.seen, k)

    def mixed(
        self, main: Sourced, embeddings: pa.Array, touched: pa.Array, seen: Seen, k: int
    ) -> Sourced:
        """Returns `main` with each category's best items spread evenly through it.

        `touched` has each user's recent categories, which divide the share between them.
        """
        counts = arrow.lengths_of(touched)
        more, cap = slots(self.share, k), int(self.max_share * k)
        owners = np.repeat(np.arange(len(touched)), counts)
        places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        quotas = (more + counts[owners] - 1 - places) // counts[owners]
        found = []
        for category, entries in _grouped(touched.flatten()):
            if not (subset := self._by_category.get(category)):
                continue
            users, quota = owners[entries], quotas[entries]
            listed = of_users(main.lists, users)
            of_it = positions_in(subset.indices, listed.items) >= 0
            present = np.bincount(owners_of(listed)[of_it], minlength=len(users))
            # Items added for the user's other categories may be in this one too, so leave room.
            added = np.clip(cap - present - (more - quota), 0, quota)
            total = np.where(added > 0, present + added, 0)
            best = subset.top_k(
                embeddings.take(users), of_users(seen, users), max(cap, 1), self.fill
            )
            best = taken(best, total)
            rows = owners_of(best)
            evenly = (ranks_of(best) + 0.5) * k / total[rows]
            found.append(Insertions(users[rows], evenly, best.items, best.scores))
        if not found:
            return main
        return insert_at_slots(
            main, Insertions(*map(np.concatenate, zip(*found, strict=True))), ListSource.FRESH, k
        )

    @cached_property
    def _by_category(self) -> dict[str, SubsetScorer]:
        categories = self.items["categories"]
        rows = pc.list_parent_indices(categories).to_numpy()
        rest = self.items.drop_columns("categories")
        groups = _grouped(categories.flatten())
        return {
            name: SubsetScorer(rest.take(rows[entries]), self.make_scorer)
            for name, entries in groups
        }


def _grouped(names: pa.Array) -> Iterator[tuple[str, Longs]]:
    """Returns each distinct name with its positions in `names`, ascending."""
    coded = names.dictionary_encode()
    codes = coded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return zip(coded.dictionary.to_pylist(), groups, strict=False)


@dataclass
class NewItems:
    """Gives `share` of each list to unrated items, ranked by their estimated embeddings."""

    items: (
        pa.RecordBatch
    )  # columns: index (after those of the rated items), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float

    def apply(self, lists: Sourced, users: UserBatch, k: int) -> Sourced:
        return self.mixed(lists, users.embeddings, users.table["seen_new"], k)

    def mixed(self, main: Sourced, embeddings: pa.Array, seen_ids: pa.Array, k: int) -> Sourced:
        """Returns `main` with new items in evenly spaced slots, the last of which ends the list."""
        counts = arrow.lengths_of(seen_ids)
        positions = pc.index_in(seen_ids.flatten(), self.items["id"]).fill_null(len(self.items))
        first = self.items["index"][0].as_py()
        seen = Seen(np.concatenate([[0], np.cumsum(counts)]), first + positions.to_numpy())
        wanted = slots(self.share, k)
        best = self._subset.top_k(embeddings, seen, wanted, fill=True)
        places = (ranks_of(best) + 1) * k / wanted - 0.01
        return insert_at_slots(
            main, Insertions(owners_of(best), places, best.items, best.scores), ListSource.NEW, k
        )

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)
