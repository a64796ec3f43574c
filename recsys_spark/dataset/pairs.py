"""Aggregates a block's events into a rating for each user and item. This runs in tasks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.dataset.watching import WATCHED, is_bounce, rate_viewing
from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs

LAST_EVENT = "last_event"  # a pair's latest time, whether or not that event counts


class RatingRule(NamedTuple):
    """The config's `ratings` section for one window. Days count from 1970."""

    stars: bool
    takes_log: bool
    half_life_days: float | None
    neutral: float  # decay moves old stars towards it
    first_day: int
    last_day: int
    daily_cap: int | None = None  # a user's events on a day with more than this don't count
    behaviours: Behaviours | None = None  # if they are tracked; their weights then give the values
    utc_offset: int = 0  # of the days' time zone, in seconds
    kind_weights: tuple[float, ...] = ()  # by the events' column `kind`
    viewing_weight: float = 1.0  # with `ratings.watched`, the value of a whole viewing
    has_groups: bool = False  # pairs then have LAST_EVENT, since progress outlasts the window

    def for_labels(self) -> "RatingRule":
        """Held-out events are rated without decay, and only by the target if there is one."""
        target = self.behaviours.only_target() if self.behaviours else None
        weight = 0.0 if target and target.target else self.viewing_weight
        return self._replace(half_life_days=None, behaviours=target, viewing_weight=weight)


def to_pairs(events: UserRows, rule: RatingRule) -> UserRows:
    """Returns a row for each user and item. Each user's events must be in the order of `item`.

    Columns: item, rating, events (how many counted) and capped (how many the daily cap removed).
    If the events have them, also blocked, and the time and day of the last counted event. A pair
    with no counted event has NaN as its rating, and is kept because it was seen. If behaviours
    are tracked, `behaviours` has the mask of all that its events have, counted or not. If the
    events have WATCHED, so do the pairs.
    """
    columns = events.columns
    is_first = starts_pair(events)
    starts, pairs = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    counted, is_capped = _counted(events, rule)
    found: Columns = {
        name: columns[name][starts] for name in ("item", "blocked") if name in columns
    }
    if rule.behaviours:
        found["behaviours"] = np.bitwise_or.reduceat(rule.behaviours.masks(events), starts)
        events = events.with_columns(value=rule.behaviours.values(events))
    if WATCHED in columns:
        found[WATCHED], events = with_viewing(events, pairs, counted, rule)
        counted = counted & ~is_bounce(found)[pairs]
    found["events"] = np.bincount(pairs[counted], minlength=len(starts))
    found["capped"] = np.bincount(pairs[is_capped], minlength=len(starts))
    for name in {"time", "day"} & set(columns):
        found[name] = largest(columns[name], counted, pairs, np.iinfo(columns[name].dtype).min)

    if rule.has_groups and "time" in columns:
        found[LAST_EVENT] = np.maximum.reduceat(columns["time"], starts)

    values = np.where(counted, _decayed(events, rule), 0)
    if not rule.stars:
        totals = _sums(values, pairs)
    elif "time" in columns:  # the latest stars, or the higher on a tie
        totals = largest(
            values, counted & (columns["time"] == found["time"][pairs]), pairs, -np.inf
        )
    else:
        totals = np.bincount(pairs, values) / np.maximum(found["events"], 1)
    found["rating"] = transformed(np.where(found["events"], totals, np.nan), rule.takes_log)
    return UserRows(events.users, np.append(pairs[events.indptr[:-1]], len(starts)), found)


def with_viewing(
    events: UserRows, pairs: Longs, counted: NDArray[np.bool_], rule: RatingRule
) -> tuple[Floats, UserRows]:
    """Returns each pair's share that was watched, and the events with that in their values."""
    weights = np.append(rule.kind_weights, 0.0)
    if rule.behaviours:
        weights[list(rule.behaviours.kinds)] = rule.behaviours.weights[: len(rule.behaviours.kinds)]
    of_events = weights[events.columns.get("kind", -1)]
    shares, values = rate_viewing(events, pairs, counted, of_events, rule.viewing_weight)
    return shares, events.with_columns(value=values)


def starts_pair(events: UserRows) -> NDArray[np.bool_]:
    """Whether each event is the first of its user and item. They must be in the order of `item`."""
    is_first = np.diff(events.columns["item"], prepend=-1) != 0
    is_first[events.indptr[:-1]] = True
    return is_first


def over_daily_cap(events: UserRows, cap: int | None) -> NDArray[np.bool_]:
    """Whether each event has a value, and is on a day on which its user has over `cap` such."""
    is_capped = np.zeros(events.size, bool)
    if cap is not None and "day" in events.columns:
        has_value = ~np.isnan(events.columns["value"])
        keys = (events.owners().astype(np.int64) << 32) + events.columns["day"]
        _, groups, sizes = np.unique(keys[has_value], return_inverse=True, return_counts=True)
        is_capped[has_value] = sizes[groups] > cap
    return is_capped


def transformed(values: Doubles, takes_log: bool) -> Floats:
    """Turns pairs' values into their ratings, by a signed log2(1 + |x|) if `takes_log`."""
    if takes_log:
        values = np.sign(values) * np.log1p(np.abs(values)) / np.log(2)
    return values.astype(np.float32)


def untransformed(rating: float, takes_log: bool) -> float:
    """The inverse of `transformed`."""
    return float(np.sign(rating) * np.expm1(abs(rating) * np.log(2))) if takes_log else rating


def _counted(events: UserRows, rule: RatingRule) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Returns which events count, and which would but for the daily cap."""
    in_window = ~np.isnan(events.columns["value"])
    if (days := events.columns.get("day")) is not None:
        in_window &= days >= rule.first_day
    is_capped = in_window & over_daily_cap(events, rule.daily_cap)
    return in_window & ~is_capped, is_capped


def _decayed(events: UserRows, rule: RatingRule) -> Doubles:
    values, origin = events.columns["value"].astype(np.float64), rule.neutral * rule.stars
    if not (rule.half_life_days and "day" in events.columns):  # a fold-in may have no days
        return values
    decay = np.exp2((events.columns["day"] - rule.last_day) / rule.half_life_days)
    return origin + (values - origin) * decay


def _sums(values: Doubles, pairs: Longs) -> Doubles:
    totals = np.asarray(np.bincount(pairs, values), np.float64)
    if values.min() < 0:
        # A purchase and its returns must cancel exactly: a rounding error could train as a like.
        totals[np.abs(totals) < 1e-12 * np.bincount(pairs, np.abs(values))] = 0
    return totals


def largest(
    values: Doubles | Longs | Ints, among: NDArray[np.bool_], pairs: Longs, otherwise: float
) -> NDArray[Any]:
    """Returns each pair's largest value `among` some of the events."""
    largest = np.full(pairs[-1] + 1, otherwise, values.dtype)
    np.maximum.at(largest, pairs[among], values[among])
    return largest
