"""A batch of lists while the rules' steps work on it, in a task."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from recsys_spark.kernels.lists import Lists, Ragged
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.user_batch import UserBatch

Ranking = Callable[[UserBatch, int], Sourced]  # gives each user's best so many eligible items


@dataclass
class Draft:
    """A step replaces `lists`, or it replaces `rank` before any step has read them."""

    users: UserBatch
    k: int
    rank: Ranking
    encode_ids: Callable[[pa.Array], Ragged]  # encodes lists of ids, with -1 for an ineligible one
    counts: Counter[str] = field(default_factory=Counter)  # of what the steps changed
    _avoided: list[Lists] = field(default_factory=list)

    @cached_property
    def lists(self) -> Sourced:
        return self.rank(self.users, self.k)

    def avoid(self, items: Lists) -> None:
        """Keeps later steps from inserting or raising these items, which may still be ranked."""
        self._avoided.append(items)

    def users_for_insertion(self) -> UserBatch:
        users = self.users
        for items in self._avoided:
            users = users.without(items)
        return users


Step = Callable[[Draft], None]
