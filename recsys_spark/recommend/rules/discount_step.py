"""Applies `sink_after` in tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.shown import Shown
from recsys_spark.engine import arrow
from recsys_spark.kernels.lists import Lists, Lookup, Ragged, entry_ranks, joined, row_ids, where
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import Draft, Ranking, UserBatch

UNCLICKED = "unclicked"  # a column of structs, for the items without an index: exposure, item

_RANK_OFFSET = 10  # as in the ranker's reciprocal ranks
_MOST_DOUBLINGS = 100


@dataclass(frozen=True)
class DiscountStep:
    """Changes the ranking itself, so it also holds for any further items that a rule asks for."""

    sink_after: float

    def __call__(self, draft: Draft) -> None:
        draft.avoid(self._ignored(draft.users, draft.encode_ids))
        draft.rank = partial(self._ranked, draft.rank, draft.encode_ids)

    def _ranked(
        self, rank: Ranking, encode_ids: Callable[[pa.Array], Ragged], users: UserBatch, k: int
    ) -> Sourced:
        """Ranks deep enough to give what moving the ignored items down among all would give."""
        ignored = self._ignored(users, encode_ids)
        made = rank(users, k + int(np.diff(ignored.indptr).max()))
        doublings = np.minimum(ignored.scores / self.sink_after - 1, _MOST_DOUBLINGS)
        doublings = Lookup(Ragged(ignored.indptr, ignored.items), made.lists).values(doublings, 0)
        ranks = entry_ranks(made.lists)
        order = np.lexsort(((ranks + _RANK_OFFSET) * np.exp2(doublings), row_ids(made.lists)))
        return made.reordered(order, ranks < k)

    def _ignored(self, users: UserBatch, encode_ids: Callable[[pa.Array], Ragged]) -> Lists:
        """Returns the items that sink for each user, with their exposures as scores."""
        shown = Shown.from_batch(users.table)
        assert shown
        found = where(Lists(*shown.items, shown.exposure), shown.clicks == 0)
        if UNCLICKED in users.table.schema.names:
            column = users.table[UNCLICKED]
            exposure, ids = column.flatten().flatten()
            items = encode_ids(arrow.to_lists(arrow.list_indptr(column), ids))
            found = joined(found, Lists(*items, exposure.to_numpy()))
        return where(found, (found.items >= 0) & (found.scores > self.sink_after))
