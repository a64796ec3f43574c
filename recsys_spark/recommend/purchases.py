"""Reads the events that count as purchases from a run's `events/`. This runs in tasks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset import outliers
from recsys_spark.dataset.event_tables import unpacked_events
from recsys_spark.dataset.filters import BlockFilter
from recsys_spark.dataset.pairs import (
    RatingRule,
    largest,
    over_daily_cap,
    starts_pair,
    with_viewing,
)
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.dataset.watching import BEGUN, WATCHED
from recsys_spark.engine.base import Shared
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Ints, Longs, stable_order
from recsys_spark.kernels.due import DueModel, Pairs, Purchases
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.embedders import pack_sparse

DUE = "user string, own binary"  # packed as a sparse embedding: each item's index and score

_MOST_SAMPLED_EVENTS = 20_000  # of one user


class EventItems(NamedTuple):
    """By position in the run's `event_items`."""

    ids: pa.Array
    indices: Ints  # -1 for an item without a rating
    is_removed: NDArray[np.bool_] | None  # by a filter, if any removed an item
    has_groups: bool = False  # several items may then have one index


class PurchaseRule(NamedTuple):
    """Which events are purchases, with the filters and the bounds that the run's ratings had.

    A purchase has a value above the neutral one, and has one of any `behaviours`.
    """

    items: Shared[EventItems]
    rating: RatingRule
    fewest_items: int  # of a user
    neutral_rating: float
    bounds: bounds.Bounds
    behaviours: int  # a mask, or 0 for any

    @property
    def needs_times(self) -> bool:
        """The latest stars count, and so does the latest of a purchase and a return."""
        tracked = self.rating.behaviours
        return self.rating.stars or bool(self.behaviours and tracked and tracked.negatives())

    def events(self, users: pa.RecordBatch) -> UserRows:
        """The purchases that the filters leave, in the order of item and then of time.

        Columns: item (an index), any of day and basket, and drawn. That is false for what the
        sample of a very active user leaves out, which must not affect what other users get.
        """
        rows = _by_item(unpacked_events(users))
        pairs = np.cumsum(starts_pair(rows)) - 1
        is_kept, is_drawn = self._kept_and_drawn(rows)
        items = self.items.value.indices[rows.columns["item"]]
        if WATCHED in rows.columns:
            shares, rows = with_viewing(rows, pairs, np.ones(rows.size, bool), self.rating)
            is_kept = is_kept & ~(shares < BEGUN)
        is_wanted = self._is_purchase(rows, pairs) & is_kept[pairs] & (items >= 0)
        kept = {name: each for name, each in rows.columns.items() if name in ("day", "basket")}
        columns = kept | {"item": items, "drawn": is_drawn[pairs]}
        rows = rows._replace(columns=columns).where(is_wanted)
        if not self.items.value.has_groups:
            return rows
        items = rows.columns["item"]
        order = np.lexsort((rows.columns.get("day", items), items, rows.owners()))
        return rows.map_columns(lambda each: each[order])

    def _kept_and_drawn(self, rows: UserRows) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each user and item: whether the filters keep the user, and their sample the item."""
        ids, _, is_removed, _ = self.items.value
        pairs, _ = BlockFilter(self.rating, is_removed, self.fewest_items).filtered(rows)
        has_ratings = np.diff(pairs.kept_indptr(~np.isnan(pairs.columns["rating"]))) > 0
        # Without that filter, a user who was active only before the window keeps their items.
        is_kept = has_ratings[pairs.owners()] | (self.fewest_items == 1)
        return is_kept, ~outliers.not_drawn(pairs, ids, self.neutral_rating, self.bounds)

    def _is_purchase(self, rows: UserRows, pairs: Longs) -> NDArray[np.bool_]:
        """An item is left out whole if the user's values for it cancel, as after a return."""
        gains: Doubles = np.nan_to_num(rows.columns["value"] - self.rating.neutral)
        gains[over_daily_cap(rows, self.rating.daily_cap)] = 0
        is_purchase = gains > 0
        if (tracked := self.rating.behaviours) and self.behaviours:
            masks = tracked.masks(rows)
            is_purchase &= masks & self.behaviours > 0
            is_against = masks & tracked.negatives() > 0
            is_purchase &= ~_is_undone(rows, pairs, is_purchase, is_against)
            # Views must not make up for a purchase that a negative quantity has cancelled.
            gains *= is_purchase | (gains < 0) & ~is_against
        return is_purchase & _is_positive(pairs, gains)


def _is_positive(pairs: Longs, gains: Doubles) -> NDArray[np.bool_]:
    """For each event, whether its pair's gains add up to more than 0."""
    return (np.bincount(pairs, gains) > 1e-9)[pairs] if (gains < 0).any() else gains > 0


def _is_undone(
    rows: UserRows, pairs: Longs, is_purchase: NDArray[np.bool_], is_against: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """For each event, whether its pair has a return or a dislike that no purchase comes after."""
    if not is_against.any():
        return is_against
    times = rows.columns.get("time", rows.columns.get("day", np.zeros(rows.size, np.int64)))
    never = np.iinfo(times.dtype).min
    bought, undone = (largest(times, among, pairs, never) for among in (is_purchase, is_against))
    return np.asarray(undone >= bought)[pairs]


def _by_item(rows: UserRows) -> UserRows:
    by_item = stable_order(rows.columns["item"])
    order = by_item[stable_order(rows.owners()[by_item])]
    return rows.map_columns(lambda each: each[order])


def sampled(rule: PurchaseRule, share: float, users: pa.RecordBatch) -> list[Purchases]:
    """The drawn purchases of `share` of the users, who are numbered by a hash of their id."""
    draws = bounds.unit_hashes(users["user"].to_numpy(zero_copy_only=False))
    if not (users := users.filter(draws < share)):
        return []
    rows = rule.events(users)
    rows = rows.where(rows.columns["drawn"])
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
    rule: PurchaseRule, model: Shared[DueModel], today: int, users: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Returns a row of DUE for each user who has a purchase. A sampled user keeps all of theirs."""
    if not (rows := rule.events(users)).size:
        return []
    pairs = Pairs.from_purchases(_by_day(rows), today)
    indptr: Longs = np.searchsorted(pairs.users, np.arange(len(rows.users) + 1))
    own = pack_sparse(Csr(indptr, pairs.items, model.value.scores(pairs)))
    return [pa.record_batch({"user": rows.users, "own": own})]


def _by_day(rows: UserRows) -> Purchases:
    bought = Purchases(rows.owners(), rows.columns["item"], rows.columns["day"])
    changes = (np.diff(each, prepend=each[:1] - 1) != 0 for each in bought)
    return bought.where(np.logical_or.reduce([*changes]))
