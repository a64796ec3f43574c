"""Splits events at a cut-off, and turns the later part into labels. It runs in tasks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast

from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.engine import arrow
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Ints
from recsys_spark.kernels.objective import unit_hashes

SCHEMA = "user string, draw double, labels binary"

FOLD_SHARE = 0.2


class AtDay(NamedTuple):
    """Features come from the days up to `last_day`, and labels from the `horizon` days after it."""

    last_day: int
    horizon: int

    def before(self, events: UserRows) -> UserRows:
        return events.where(events.columns["day"] <= self.last_day)

    def after(self, events: UserRows) -> UserRows:
        later = events.columns["day"] - self.last_day
        return events.where((later > 0) & (later <= self.horizon))


class AtRandom(NamedTuple):
    """For events without times: labels are a fifth of the pairs. No two folds share a pair."""

    fold: int
    hidden: tuple[Behaviours, int] | None = None  # the only ones that those pairs lose, as a mask

    def before(self, events: UserRows) -> UserRows:
        if not self.hidden:
            return events.where(~self._is_drawn(events))
        behaviours, mask = self.hidden
        return behaviours.without(mask, events, self._is_drawn(events))

    def after(self, events: UserRows) -> UserRows:
        return events.where(self._is_drawn(events))

    def _is_drawn(self, events: UserRows) -> NDArray[np.bool_]:
        users = (draws_of(events) * 2**31).astype(np.int64)[events.owners()]
        return unit_hashes(users << 32 | events.columns["item"]) // FOLD_SHARE == self.fold


CutOff = AtDay | AtRandom


def draws_of(rows: UserRows) -> Doubles:
    """A number in [0, 1) for each user, which is the same at every cut-off and on every night."""
    return bounds.unit_hashes(rows.users.to_numpy(zero_copy_only=False))


def liked(neutral: float, pairs: UserRows) -> UserRows:
    return pairs.where(pairs.columns["rating"] > np.float32(neutral))


def label_rows(indices: Broadcast[Ints], share: float, pairs: UserRows) -> list[pa.RecordBatch]:
    """Returns `share` of the users, in SCHEMA. `indices` has each item's index, or else -1."""
    labels = arrow.cells_of(pairs.indptr, indices.value[pairs.columns["item"]])
    draws = draws_of(pairs)
    rows = pa.record_batch({"user": pairs.users, "draw": draws, "labels": labels})
    return [rows.filter(draws < share)] if pairs.size else []


def sample_of(share: float, most_events: int, events: UserRows) -> UserRows:
    """Keeps `share` of the users, but none with more than `most_events`, and nothing blocked."""
    kept = ((draws_of(events) < share) & (np.diff(events.indptr) <= most_events))[events.owners()]
    return events.where(kept & (events.columns.get("blocked", 0) == 0))
