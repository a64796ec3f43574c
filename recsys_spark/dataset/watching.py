"""Rates viewing by the share of an item's duration that was watched. This runs in tasks.

With `ratings.watched`, events have the column WATCHED, which holds that share. So do pairs, with
the sum over their events. A pair's is NaN if it was hardly watched, and counts by its other events.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.errors import InputError
from recsys_spark.kernels.arrays import Bools, Doubles, Floats, Longs

WATCHED = "watched"
BEGUN, FINISHED = 0.1, 0.9  # shares; the second leaves room for the credits

_VIEWED, _REACHING_BEGUN, _FAR_TOO_LONG = "pairs viewed", "pairs begun", "pairs far too long"
_FEWEST_TO_JUDGE, _TOO_MANY_VIEWINGS = 5, 10


class Durations(NamedTuple):
    ids: pa.Array
    values: Doubles  # by id, and last the median, for any other item

    @classmethod
    def from_rows(cls, rows: pa.RecordBatch) -> "Durations":
        """`rows` has id and duration, which is not null in all of them."""
        known = rows.select(["id", "duration"]).drop_null()
        values = known["duration"].to_numpy()
        return cls(known["id"], np.append(values, np.median(values)))

    def for_items(self, ids: pa.Array) -> Doubles:
        return self.values[pc.index_in(ids, self.ids).fill_null(-1).to_numpy()]


def is_bounce(pairs: Columns) -> Bools:
    """Whether each pair is only a bounce, which is neither rated nor seen."""
    return pairs[WATCHED] < BEGUN if WATCHED in pairs else np.zeros(len(pairs["item"]), bool)


def rate_viewing(
    events: UserRows, pairs: Longs, counted: Bools, kind_weights: Doubles, weight: float
) -> tuple[Floats, Doubles]:
    """Returns each pair's share, and each event's value with its part of one whole viewing.

    Args:
        pairs: The number of each event's pair.
        counted: Whether each event adds to its pair's rating.
        kind_weights: The part of each event's value that is the weight of its kind. A bounce loses
            that, or every `play` would still be a liking.
        weight: The value of a whole viewing.
    """
    shares = events.columns[WATCHED].astype(np.float64)
    totals = np.bincount(pairs, shares).astype(np.float32)
    is_short = totals < BEGUN
    values = events.columns["value"] - kind_weights * (is_short[pairs] & (shares > 0))
    # An event without a value, such as one that only marks the item as seen, is no bounce either.
    has_others = np.bincount(pairs, ~(np.abs(values) < 1e-6)) > 0
    parts = shares / np.maximum(np.bincount(pairs, shares * counted), 1)[pairs]
    return np.where(is_short & has_others, np.float32("nan"), totals), values + weight * parts


def count_shares(pairs: Columns) -> Counter[str]:
    """Returns what `check_units` reads."""
    shares = pairs.get(WATCHED, np.empty(0))
    items = pairs["item"][: len(shares)]
    viewers, too_long = (np.bincount(items, shares > least) for least in (0, _TOO_MANY_VIEWINGS))
    # Only some items, such as the films, may have their durations in another unit.
    is_suspect = (2 * too_long > viewers) & (too_long >= min(_FEWEST_TO_JUDGE, viewers.sum() / 100))
    found = {
        _VIEWED: viewers,
        _REACHING_BEGUN: shares > BEGUN,
        _FAR_TOO_LONG: too_long * is_suspect,
    }
    return Counter({name: int(each.sum()) for name, each in found.items()})


def check_units(counts: Counter[str]) -> None:
    """Minutes for seconds, or seconds for milliseconds, put the shares far from 1."""
    if (viewed := counts[_VIEWED]) < _FEWEST_TO_JUDGE:
        return
    if (share := counts[_FAR_TOO_LONG] / viewed) > 0.03:
        fault = f"{share:.0%} of the viewings are over {_TOO_MANY_VIEWINGS} times their item's"
    elif (share := 1 - counts[_REACHING_BEGUN] / viewed) > 0.97:
        fault = f"{share:.0%} of the viewings are under {BEGUN:.0%} of their item's"
    else:
        return
    raise InputError(
        f"ratings.watched and catalogue.duration seem to be in different units: {fault} duration. "
        "Convert one of them, for example with `sql`, so that both are in seconds."
    )
