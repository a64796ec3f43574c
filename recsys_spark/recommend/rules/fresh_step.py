"""Applies `fresh` in tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Longs, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import (
    Ragged,
    entry_ranks,
    row_ids,
    select_rows,
    taken,
)
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, Sourced, insert_at_slots, slots
from recsys_spark.recommend.user_batch import Draft

TOUCHED = "touched"  # a column of the users' rows: the categories of their recent interest


@dataclass
class FreshStep:
    """Inserts items from the categories that each user has just shown interest in.

    It adds up to `share` of a list, but takes no category beyond `max_share` of it.
    """

    items: pa.RecordBatch  # columns: index (ascending), popularity, features, categories
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float
    max_share: float
    fill: bool = True

    def __call__(self, draft: Draft) -> None:
        users, touched = draft.users_for_insertion(), draft.users.table[TOUCHED]
        draft.lists = self.mixed(
            draft.lists, users.embeddings, touched, users.seen, draft.k, users.only
        )

    def mixed(
        self,
        main: Sourced,
        embeddings: pa.Array,
        touched: pa.Array,
        seen: Ragged,
        k: int,
        only: ItemFilter = EVERY_ITEM,
    ) -> Sourced:
        """Returns `main` with each category's best items spread evenly through it.

        `touched` has each user's recent categories, which divide the share between them.
        """
        counts = arrow.list_lengths(touched)
        more, cap = slots(self.share, k), int(self.max_share * k)
        owners = np.repeat(np.arange(len(touched)), counts)
        places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        quotas = (more + counts[owners] - 1 - places) // counts[owners]
        found = []
        for category, entries in _grouped(touched.flatten()):
            if not (subset := self._by_category.get(category)):
                continue
            users, quota = owners[entries], quotas[entries]
            listed = select_rows(main.lists, users)
            of_it = positions_in(subset.indices, listed.items) >= 0
            present = np.bincount(row_ids(listed)[of_it], minlength=len(users))
            # Items added for the user's other categories may be in this one too, so leave room.
            added = np.clip(cap - present - (more - quota), 0, quota)
            total = np.where(added > 0, present + added, 0)
            best = subset.top_k(
                embeddings.take(users),
                select_rows(seen, users),
                max(cap, 1),
                self.fill,
                only.for_users(users),
            )
            best = taken(best, total)
            rows = row_ids(best)
            evenly = (entry_ranks(best) + 0.5) * k / total[rows]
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
