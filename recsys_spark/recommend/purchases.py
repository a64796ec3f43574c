"""Reads the events that count as purchases from a run's `events/`. This runs in tasks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import Broadcast

from recsys_spark.encoding.user_rows import UserRows
from recsys_spark.ingest.behaviours import Behaviours
from recsys_spark.ingest.tables import unpacked_events
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Ints, Longs, stable_order
from recsys_spark.kernels.due import DueModel, Pairs, Purchases
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.sparse import cells_of

DUE = "user string, own binary"  # packed as a sparse embedding: each item's index and score

_MOST_SAMPLED_EVENTS = 20_000  # of one user


class PurchaseRule(NamedTuple):
    """An event counts if its value is above `neutral`, and it has one of any `behaviours`."""

    indices: Broadcast[Ints]  # for each of `event_items`: its index, or -1
    neutral: float
    tracked: Behaviours | None
    behaviours: int  # a mask, or 0 for any

    def events(self, users: pa.RecordBatch) -> UserRows:
        """Those that count, with item indices, in the order of item and then of time.

        An item is left out whole if the user's values for it cancel, as after a return.
        """
        rows = unpacked_events(users)
        items, values = self.indices.value[rows.columns["item"]], rows.columns["value"]
        gains = np.nan_to_num(values - self.neutral)
        is_wanted = (items >= 0) & (gains > 0)
        if self.tracked and self.behaviours:
            is_wanted &= self.tracked.masks(rows) & self.behaviours > 0
        by_item = stable_order(items + 1)
        order = by_item[stable_order(rows.owners()[by_item])]
        if (gains < 0).any():
            is_first = np.diff(items[order], prepend=-2) | np.diff(rows.owners(), prepend=-1)
            pairs = np.cumsum(is_first != 0) - 1
            is_wanted[order] &= (np.bincount(pairs, gains[order]) > 1e-9)[pairs]
        kept = {name: each for name, each in rows.columns.items() if name in ("day", "basket")}
        rows = rows._replace(columns=kept | {"item": items}).map_columns(lambda each: each[order])
        return rows.where(is_wanted[order])


def sampled(rule: PurchaseRule, share: float, users: pa.RecordBatch) -> list[Purchases]:
    """The purchases of `share` of the users, who are numbered by a hash of their id."""
    draws = bounds.unit_hashes(users["user"].to_numpy(zero_copy_only=False))
    if not (users := users.filter(draws < share)):
        return []
    rows = rule.events(users)
    rows = rows.where((np.diff(rows.indptr) <= _MOST_SAMPLED_EVENTS)[rows.owners()])
    draws = bounds.unit_hashes(rows.users.to_numpy(zero_copy_only=False))
    bought = _by_day(rows)
    return [bought._replace(users=(draws * 2**31).astype(np.int32)[bought.users])]


def merged(parts: list[Purchases]) -> Purchases | None:
    """Joins the results of `sampled` in an order of their own, and numbers the users from 0."""
    if not any(len(part.users) for part in parts):
        return None
    hashes, items, days = map(np.concatenate, zip(*parts, strict=True))
    users = np.unique(hashes, return_inverse=True)[1].astype(np.int32)
    order = np.lexsort((days, items, users))
    return Purchases(users[order], items[order], days[order])


def due_scores(
    rule: PurchaseRule, model: Broadcast[DueModel], today: int, users: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Returns a row of DUE for each user who has a purchase."""
    if not (rows := rule.events(users)).size:
        return []
    pairs = Pairs.of(_by_day(rows), today)
    indptr: Longs = np.searchsorted(pairs.users, np.arange(len(rows.users) + 1))
    own = cells_of(Csr(indptr, pairs.items, model.value.scores(pairs)))
    return [pa.record_batch({"user": rows.users, "own": own})]


def _by_day(rows: UserRows) -> Purchases:
    bought = Purchases(rows.owners(), rows.columns["item"], rows.columns["day"])
    changes = (np.diff(each, prepend=each[:1] - 1) != 0 for each in bought)
    return bought.where(np.logical_or.reduce([*changes]))
