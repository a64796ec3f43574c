"""Applies `new_items_share` in tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from recsys_spark.kernels.lists import entry_ranks, row_ids
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, insert_at_slots, slots
from recsys_spark.recommend.user_batch import Draft


@dataclass
class NewItemsStep:
    """Gives `share` of each list to unrated items, ranked by their estimated embeddings."""

    items: pa.RecordBatch  # columns: index (after the rated items'), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float

    def __call__(self, draft: Draft) -> None:
        """Puts new items in evenly spaced slots, the last of which ends the list."""
        users, k, wanted = draft.users_for_insertion(), draft.k, slots(self.share, draft.k)
        best = self._subset.top_k(users.embeddings, users.seen, wanted, True, users.only)
        places = (entry_ranks(best) + 1) * k / wanted - 0.01
        insertions = Insertions(row_ids(best), places, best.items, best.scores)
        draft.lists = insert_at_slots(draft.lists, insertions, ListSource.NEW, k)

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)
