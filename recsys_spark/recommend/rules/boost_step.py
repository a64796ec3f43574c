"""Applies `boost` in tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.splits import user_draws
from recsys_spark.kernels.arrays import positions_in
from recsys_spark.kernels.lists import (
    Lists,
    Lookup,
    Ragged,
    entry_ranks,
    joined,
    row_ids,
    taken,
    where,
)
from recsys_spark.models.base import Scorer
from recsys_spark.recommend import new_items
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, insert_at_slots
from recsys_spark.recommend.user_batch import Draft, UserBatch


@dataclass
class BoostStep:
    """Gives up to `share` of each list to the promoted items that suit its user best."""

    items: pa.RecordBatch  # the promoted ones. Columns: index (ascending), popularity, features.
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float
    from_model: bool  # whether the model may add items that are no candidates of the list
    new_items: pa.RecordBatch | None = None  # the promoted ones without a rating

    def __call__(self, draft: Draft) -> None:
        """It takes first those that the list has, then other candidates, then the model's best."""
        lists, users, k = draft.lists, draft.users_for_insertion(), draft.k
        wanted = max(1, int(self.share * k + 1e-9))
        promoted = self.items["index"].to_numpy()
        best = where(lists.lists, positions_in(promoted, lists.lists.items) >= 0)
        best = where(best, ~Lookup(users.seen, best).is_there())
        if users.given is not None:
            best = joined(best, users.without(best).best_given(wanted, promoted).lists)
        if self.from_model:
            others = users.embeddings, joined(users.seen, best), wanted, True, users.only
            best = joined(best, self._subset.top_k(*others))
        if self.new_items:
            best = self._with_new(best, draft, users, wanted)
        best = taken(best, np.full(len(users.table), wanted))
        places = (entry_ranks(best) + 0.5) * k / wanted - 0.51
        insertions = Insertions(row_ids(best), places, best.items, best.scores)
        mixed = insert_at_slots(lists, insertions, ListSource.PROMOTED, k)
        is_chosen = Lookup(Ragged(best.indptr, best.items), mixed.lists).is_there()
        draft.lists = mixed._replace(
            sources=np.where(is_chosen, np.int8(ListSource.PROMOTED), mixed.sources)
        )

    def _with_new(self, rated: Lists, draft: Draft, users: UserBatch, wanted: int) -> Lists:
        """The items without a rating get slots in proportion to their number, over all users."""
        assert self.new_items
        new = self._new_subset.top_k(draft.profiles, users.seen, wanted, True, users.only)
        share = len(self.new_items) / (len(self.new_items) + len(self.items))
        quotas = (wanted * share + user_draws(users.table["user"].cast(pa.string()))).astype(int)
        return joined(taken(rated, wanted - np.minimum(quotas, np.diff(new.indptr))), new)

    @cached_property
    def _new_subset(self) -> SubsetScorer:
        return SubsetScorer(self.new_items, new_items.make_scorer)

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)
