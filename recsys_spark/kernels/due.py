"""Scores how likely a user is to take one of their own items again in the next days.

The score is the log-odds of a logistic regression. docs/reference/lists.md lists its features.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from recsys_spark.kernels.arrays import Bools, Doubles, Floats, Ints, Longs
from recsys_spark.kernels.bounds import FEW_REPEATS, share_of_repeats
from recsys_spark.kernels.objective import unit_hashes

_SHORT_HALF_LIFE, _LONG_HALF_LIFE = 14, 90
_KNOTS = -2, -1, 0, 1, 2  # of log(days since the last purchase / repurchase interval)
_PRIOR_PAIRS = 5  # an item with this many pairs is shrunk halfway to the average
_CUT_OFFS, _MOST_ROWS = 4, 100_000  # for each cut-off
_RIDGE, _NEWTON_STEPS = 1.0, 12


class Purchases(NamedTuple):
    """A row for each user, item and day, sorted by those."""

    users: Ints
    items: Ints
    days: Ints

    def where(self, kept: Bools) -> "Purchases":
        return Purchases(*(each[kept] for each in self))


class Pairs(NamedTuple):
    """Each user's and item's purchase history up to one day. A visit is a day with a purchase."""

    users: Ints
    items: Ints
    counts: Floats
    ages: Floats  # days since the last purchase
    spans: Floats  # days from the first purchase to the last
    recent: Floats  # the counts, decayed by the short half-life
    decayed: Floats  # the counts, decayed by the long half-life
    visits: Floats  # all of the user's visits
    visits_since_first: Floats  # including the visit of the first purchase
    visits_since_last: Floats

    @classmethod
    def from_purchases(cls, bought: Purchases, today: int) -> "Pairs":
        users, items, days = bought
        firsts = np.flatnonzero(np.diff(users, prepend=-1) | np.diff(items, prepend=-1))
        lasts, ages = np.append(firsts[1:], len(days)) - 1, (today - days).astype(np.float32)
        # Visits are numbered by user and then by day, so a difference counts those in between.
        visits, numbers = np.unique((users.astype(np.int64) << 32) + days, return_inverse=True)
        per_user = np.bincount((visits + 2**31) >> 32)
        ends = np.cumsum(per_user)[users[firsts]]
        half_lives = _SHORT_HALF_LIFE, _LONG_HALF_LIFE
        figures = (
            lasts - firsts + 1,
            ages[lasts],
            ages[firsts] - ages[lasts],
            *(np.add.reduceat(np.exp2(-ages / each), firsts) for each in half_lives),
            per_user[users[firsts]],
            ends - numbers[firsts],
            ends - numbers[lasts] - 1,
        )
        return cls(users[firsts], items[firsts], *(each.astype(np.float32) for each in figures))

    @classmethod
    def none(cls) -> "Pairs":
        numbers, figures = np.zeros(0, np.int32), np.zeros(0, np.float32)
        return cls(numbers, numbers, *[figures] * (len(cls._fields) - 2))

    def where(self, kept: Bools) -> "Pairs":
        return Pairs._make(each[kept] for each in self)


class ItemHabits(NamedTuple):
    """Repurchase statistics by item index, shrunk toward the average item's."""

    gaps: Floats  # days between one user's purchases
    repeats: Floats  # the log of its repeat purchases for each pair
    trends: Floats  # the log of its recent purchases over its decayed ones
    sales: Floats  # the log of its share of the recent purchases

    @classmethod
    def from_pairs(cls, pairs: Pairs, size: int) -> "ItemHabits":
        shares = _shares_counted(pairs, size)

        def per_item(values: Floats) -> Doubles:
            return np.asarray(np.bincount(pairs.items, values * shares, size), np.float64)

        def smoothed(above: Doubles, below: Doubles) -> Doubles:
            usual = (above.sum() + 1) / (below.sum() + 1)
            return (above + _PRIOR_PAIRS * usual) / (below + _PRIOR_PAIRS)

        repeats, recent = per_item(pairs.counts - 1), per_item(pairs.recent)
        figures = (
            smoothed(per_item(pairs.spans), repeats),
            np.log(smoothed(repeats, per_item(np.ones_like(pairs.counts)))),
            np.log(smoothed(recent, per_item(pairs.decayed))),
            np.log((recent + 1) / (recent + 1).mean()),
        )
        return cls(*(each.astype(np.float32) for each in figures))


def _shares_counted(pairs: Pairs, size: int) -> Doubles:
    """Returns each pair's weight in its item's statistics, which is lower for extreme buyers.

    A user may have twice the purchases of the item's next buyer, or twice those of the median
    user's most bought item. With e times that, they count 1 / e².
    """
    if not len(pairs.counts):
        return np.ones(0)
    firsts = np.flatnonzero(np.diff(pairs.users, prepend=-1))
    usual = max(np.median(np.maximum.reduceat(pairs.counts, firsts)), FEW_REPEATS)
    order = np.lexsort((pairs.counts, pairs.items))
    is_top = np.diff(pairs.items[order], append=-1) != 0
    limits, others = np.full(size, usual, np.float32), order[~is_top]
    np.maximum.at(limits, pairs.items[others], pairs.counts[others])
    return share_of_repeats(pairs.counts, limits[pairs.items])


class DueModel(NamedTuple):
    weights: Doubles
    habits: ItemHabits
    horizon: int  # days

    def scores(self, pairs: Pairs) -> Floats:
        total = np.zeros(len(pairs.items), np.float32)
        features = _features(pairs, self.habits, self.horizon)
        for weight, values in zip(self.weights.astype(np.float32), features, strict=True):
            total += weight * values
        return total


def fit(bought: Purchases, items: int, today: int, horizon: int) -> DueModel:
    """Learns, at the last few cut-offs, which items the returning users bought again."""
    habits = ItemHabits.from_pairs(Pairs.from_purchases(bought, today), items)
    examples = [_no_examples(habits, horizon)]
    for cut_off in range(today - horizon, today - horizon * (_CUT_OFFS + 1), -horizon):
        if (bought.days <= cut_off).any():
            examples.append(_examples(bought, items, cut_off, horizon))
    return DueModel(_logistic(*map(np.concatenate, zip(*examples, strict=True))), habits, horizon)


def unfitted(items: int, horizon: int) -> DueModel:
    """Returns the model for data without purchases, which ranks by the decayed counts."""
    habits = ItemHabits.from_pairs(Pairs.none(), items)
    return DueModel(_logistic(*_no_examples(habits, horizon)), habits, horizon)


def _no_examples(habits: ItemHabits, horizon: int) -> tuple[Floats, Bools]:
    return np.array([*_features(Pairs.none(), habits, horizon)]).T, np.zeros(0, bool)


def _examples(bought: Purchases, items: int, cut_off: int, horizon: int) -> tuple[Floats, Bools]:
    pairs = Pairs.from_purchases(bought.where(bought.days <= cut_off), cut_off)
    later = bought.where((bought.days > cut_off) & (bought.days <= cut_off + horizon))
    came_back = np.isin(pairs.users, later.users)
    is_drawn = unit_hashes(_keys(pairs)) * came_back.sum() < _MOST_ROWS
    sample = pairs.where(came_back & is_drawn)
    features = _features(sample, ItemHabits.from_pairs(pairs, items), horizon)
    return np.array([*features]).T, np.isin(_keys(sample), _keys(later))


def _features(pairs: Pairs, habits: ItemHabits, horizon: int) -> Iterator[Floats]:
    """Yields the features. The first is used alone if there is nothing to learn from."""
    yield np.log(pairs.decayed + 1e-3)
    yield np.log(pairs.recent + 1e-2)
    yield np.ones_like(pairs.counts)
    yield from map(np.log, (pairs.counts, pairs.visits, pairs.visits_since_first))
    yield from map(np.log1p, (pairs.ages, pairs.visits_since_last))
    yield from (each[pairs.items] for each in habits[1:])
    # The repurchase interval, shrunk toward the item's.
    gaps = (pairs.spans + habits.gaps[pairs.items]) / pairs.counts
    lateness = np.log((pairs.ages + np.float32(horizon / 2)) / gaps).clip(_KNOTS[0], _KNOTS[-1])
    own_share = 1 - 1 / pairs.counts
    for knot in _KNOTS:
        nearness = np.maximum(1 - np.abs(lateness - knot), 0)
        yield from (nearness, nearness * own_share)


def _logistic(features: Floats, labels: Bools) -> Doubles:
    """Fits by Newton's method, regularised toward using the first feature alone."""
    prior = np.eye(features.shape[1])[0]
    if labels.all() or not labels.any():
        return prior
    table, weights = features.astype(np.float64), np.zeros_like(prior)
    for _ in range(_NEWTON_STEPS):
        chances = expit(table @ weights)
        gradient = table.T @ (chances - labels) + _RIDGE * (weights - prior)
        curvature = (table.T * (chances * (1 - chances))) @ table + _RIDGE * np.eye(len(prior))
        weights -= (step := np.linalg.solve(curvature, gradient))
        if np.abs(step).max() < 1e-3:
            break
    return weights


def _keys(rows: Pairs | Purchases) -> Longs:
    return rows.users.astype(np.int64) << 32 | rows.items
