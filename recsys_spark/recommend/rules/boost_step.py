"""Applies `boost` in tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.arrays import positions_in
from recsys_spark.kernels.lists import (
    Lookup,
    Ragged,
    entry_ranks,
    joined,
    row_ids,
    taken,
    where,
)
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.ranking import SubsetScorer
from recsys_spark.recommend.sources import Insertions, ListSource, insert_at_slots
from recsys_spark.recommend.user_batch import Draft


@dataclass
class BoostStep:
    """Gives up to `share` of each list to the promoted items that suit its user best."""

    items: pa.RecordBatch  # the promoted ones. Columns: index (ascending), popularity, features.
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    share: float
    from_model: bool  # whether the model may add items that are no candidates of the list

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
        best = taken(best, np.full(len(users.table), wanted))
        places = (entry_ranks(best) + 0.5) * k / wanted - 0.51
        insertions = Insertions(row_ids(best), places, best.items, best.scores)
        mixed = insert_at_slots(lists, insertions, ListSource.PROMOTED, k)
        is_chosen = Lookup(Ragged(best.indptr, best.items), mixed.lists).is_there()
        draft.lists = mixed._replace(
            sources=np.where(is_chosen, np.int8(ListSource.PROMOTED), mixed.sources)
        )

    @cached_property
    def _subset(self) -> SubsetScorer:
        return SubsetScorer(self.items, self.make_scorer)
