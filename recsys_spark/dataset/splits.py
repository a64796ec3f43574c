"""Splits events into training data and later or held-out ones: at a day, or at random.

The ranker's cut-offs, learned weights, evaluation and tuning all split with these classes. `before`
and `after` each take a block of events, and run in tasks.
"""

from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.pairs import starts_pair
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles

_DRAWS = 2**30
_NO_LIMIT = np.iinfo(np.int32)


def between(first_day: int, last_day: int, events: UserRows) -> UserRows:
    """Keeps the events of those days, or all of them if they have no days."""
    if (days := events.columns.get("day")) is None:
        return events
    return events.where((days >= first_day) & (days <= last_day))


class AtDay(NamedTuple):
    """Trains on the days up to `last_day`, and holds out the `horizon` days after it."""

    last_day: int
    horizon: int

    def before(self, events: UserRows) -> UserRows:
        return between(_NO_LIMIT.min, self.last_day, events)

    def after(self, events: UserRows) -> UserRows:
        return between(self.last_day + 1, self.last_day + self.horizon, events)

    def overlaps(self, other: "AtDay") -> bool:
        """Whether both hold out some same day."""
        return -self.horizon < self.last_day - other.last_day < other.horizon

    def for_events(self, events: UserBlocks, first_day: int) -> "AtDay":
        return self


class AtRandom(NamedTuple):
    """Holds out `share` of the (user, item) pairs, by a hash of their ids and the `salt`.

    A pair's events stay together, and no two folds share a pair. With `hidden`, a held-out pair
    loses only the behaviours of that mask, and trains on its others.
    """

    salt: str
    share: float
    fold: int = 0
    hidden: tuple[Behaviours, int] | None = None

    def for_events(self, events: UserBlocks, first_day: int) -> "RandomSplit":
        """Makes one pass over the events, of which those from `first_day` on count."""
        split = RandomSplit(self, events.item_ids, first_day)
        items = len(events.item_ids.value)
        trained = events.blocks.map(split.items_in_training).reduce(or_, np.zeros(items, bool))
        return split._replace(is_trained=events.blocks.engine.share(trained))


class RandomSplit(NamedTuple):
    """`AtRandom` for given events. A pair stays in training if its user or item has no other."""

    settings: AtRandom
    item_ids: Shared[pa.Array]
    first_day: int
    is_trained: Shared[NDArray[np.bool_]] | None = None  # by item

    def before(self, events: UserRows) -> UserRows:
        if not self.settings.hidden:
            return events.where(~self._is_held_out(events))
        behaviours, mask = self.settings.hidden
        return behaviours.without(mask, events, self._is_held_out(events))

    def after(self, events: UserRows) -> UserRows:
        return events.where(self._is_held_out(events) & self._counts(events))

    def items_in_training(self, events: UserRows) -> NDArray[np.bool_]:
        items = events.columns["item"][self._counts(events) & ~self._is_drawn(events)]
        return np.bincount(items, minlength=len(self.item_ids.value)) > 0

    def _is_held_out(self, events: UserRows) -> NDArray[np.bool_]:
        assert self.is_trained
        counts, is_drawn = self._counts(events), self._is_drawn(events)
        has_others = np.diff(events.kept_indptr(counts & ~is_drawn)) > 0
        pairs = np.cumsum(starts_pair(events)) - 1
        is_rated = np.bincount(pairs, counts)[pairs] > 0
        is_known = has_others[events.owners()] & self.is_trained.value[events.columns["item"]]
        return is_drawn & is_rated & is_known

    def _counts(self, events: UserRows) -> NDArray[np.bool_]:
        has_value = ~np.isnan(events.columns["value"])
        return has_value & (events.columns.get("day", self.first_day) >= self.first_day)

    def _is_drawn(self, events: UserRows) -> NDArray[np.bool_]:
        from recsys_spark.kernels.hashing import xxhash64  # numba is slow to import

        salt, share, fold, _ = self.settings
        users = xxhash64(events.users, xxhash64(pa.array([salt])))
        pairs = xxhash64(self.item_ids.value, users[events.owners()], events.columns["item"])
        return pairs % _DRAWS // (share * _DRAWS) == fold


CutOff = AtDay | AtRandom
Split = AtDay | RandomSplit


def user_draws(users: pa.Array) -> Doubles:
    """Returns a number in [0, 1) for each user id, which is the same on every night."""
    return bounds.unit_hashes(arrow.to_numpy(users))


def sample_users(share: float, most_events: int, events: UserRows) -> UserRows:
    """Keeps `share` of the users, but none with more than `most_events`, and nothing blocked."""
    is_kept = (user_draws(events.users) < share) & (np.diff(events.indptr) <= most_events)
    return events.where(is_kept[events.owners()] & (events.columns.get("blocked", 0) == 0))
