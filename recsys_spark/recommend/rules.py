"""Step 3: rules that change ranked lists. `sharding` builds those that the config asks for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.kernels.arrays import Longs, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import (
    Lookup,
    Seen,
    joined,
    of_users,
    owners_of,
    ranks_of,
    taken,
    where,
)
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
        return self.mixed(
            lists, users.embeddings, users.table["touched"], users.seen, k, users.only
        )

    def mixed(
        self,
        main: Sourced,
        embeddings: pa.Array,
        touched: pa.Array,
        seen: Seen,
        k: int,
        only: ItemFilter = EVERY_ITEM,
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
                embeddings.take(users),
                of_users(seen, users),
                max(cap, 1),
                self.fill,
                only.of_users(users),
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

    items: pa.RecordBatch  # columns: index (after the rated items'), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float

    def apply(self, lists: Sourced, users: UserBatch, k: int) -> Sourced:
        """Puts new items in evenly spaced slots, the last of which ends the list."""
        wanted = slots(self.share, k)
        best = self._subset.top_k(users.embeddings, users.seen, wanted, True, users.only)
        places = (ranks_of(best) + 1) * k / wanted - 0.01
        return insert_at_slots(
            lists, Insertions(owners_of(best), places, best.items, best.scores), ListSource.NEW, k
        )

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)


@dataclass
class Boost:
    """Gives up to `share` of each list to the promoted items that suit its user best."""

    items: pa.RecordBatch  # the promoted ones. Columns: index (ascending), popularity, features.
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float
    from_model: bool  # whether the model may add items that are no candidates of the list

    def apply(self, lists: Sourced, users: UserBatch, k: int) -> Sourced:
        """It takes first those that the list has, then other candidates, then the model's best."""
        wanted = max(1, int(self.share * k + 1e-9))
        promoted = self.items["index"].to_numpy()
        best = where(lists.lists, positions_in(promoted, lists.lists.items) >= 0)
        if users.given is not None:
            best = joined(best, users.without(best).best_given(wanted, promoted))
        if self.from_model:
            others = users.embeddings, joined(users.seen, best), wanted, True, users.only
            best = joined(best, self._subset.top_k(*others))
        best = taken(best, np.full(len(users.table), wanted))
        places = (ranks_of(best) + 0.5) * k / wanted - 0.51
        insertions = Insertions(owners_of(best), places, best.items, best.scores)
        mixed = insert_at_slots(lists, insertions, ListSource.PROMOTED, k)
        is_chosen = Lookup(Seen(best.indptr, best.items), mixed.lists).is_there()
        return mixed._replace(
            sources=np.where(is_chosen, np.int8(ListSource.PROMOTED), mixed.sources)
        )

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)
