"""Applies `new_items_share` and `recent_releases_share` in tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.splits import user_draws
from recsys_spark.kernels.lists import Lists, entry_ranks, row_ids
from recsys_spark.kernels.objective import unit_hashes
from recsys_spark.recommend import new_items
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, insert_at_slots, slots
from recsys_spark.recommend.user_batch import Draft, UserBatch

RELEASE_SLOTS = "entries_kept_for_releases"  # among the effects of a list's rules

_BEST_DRAWN_FROM = 100


@dataclass
class NewItemsStep:
    """Gives `share` of each list to those of `items` whose content suits the user best."""

    items: pa.RecordBatch  # from `NewItems.as_items`
    share: float

    def __call__(self, draft: Draft) -> None:
        best = self._best(draft, draft.users_for_insertion(), slots(self.share, draft.k))
        self._insert(draft, best, ListSource.NEW)

    def _best(self, draft: Draft, users: UserBatch, k: int) -> Lists:
        return self._subset.top_k(draft.profiles, users.seen, k, True, users.only)

    def _insert(self, draft: Draft, best: Lists, source: ListSource) -> None:
        """Puts them in evenly spaced slots, the last of which ends the list."""
        places = (entry_ranks(best) + 1) * draft.k / slots(self.share, draft.k) - 0.01
        insertions = Insertions(row_ids(best), places, best.items, best.scores)
        draft.lists = insert_at_slots(draft.lists, insertions, source, draft.k)

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, new_items.make_scorer)


class RecentReleasesStep(NewItemsStep):
    """Each match is scaled by a draw for the user, so that all of several alike items are shown."""

    def __call__(self, draft: Draft) -> None:
        from recsys_spark.kernels.merging import best_entries  # the driver need not load numba

        wanted, users = slots(self.share, draft.k), draft.users_for_insertion()
        if wanted == draft.k:  # a list of one item keeps it
            return
        found = self._best(draft, users.without(draft.lists.lists), max(wanted, _BEST_DRAWN_FROM))
        keys = (user_draws(users.table["user"].cast(pa.string())) * 2**31).astype(np.int64)
        draws = 0.5 + 0.5 * unit_hashes(keys[row_ids(found)] << 32 | found.items)
        indptr, entries, _ = best_entries(found.indptr, found.scores * draws.astype("f4"), wanted)
        draft.counts[RELEASE_SLOTS] += len(entries)
        best = Lists(indptr, found.items[entries], found.scores[entries])
        self._insert(draft, best, ListSource.NEW_RELEASES)
