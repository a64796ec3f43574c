"""Finds the ids that stand for "no user" or "no item", such as NULL, or 0 for every guest.

Some spellings are never real ids. Others may be, so tasks count their rows during the scan, and
they are placeholders only if they stand out.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.kernels.arrays import Longs


def _in_any_case(*words: str) -> list[str]:
    cases = str, str.lower, str.upper, str.title, str.capitalize
    return sorted({case(word) for word in words for case in cases})


_BRACKETED = (
    *("not set", "not provided", "not available", "none", "null", "NA", "unknown", "empty"),
    *("blank", "missing", "other"),
)
CERTAIN = (
    *("NULL", "undefined", "[object Object]", "00000000-0000-0000-0000-000000000000"),
    *_in_any_case("N/A", "#N/A", "[deleted]"),
    *_in_any_case(*(ends[0] + word + ends[1] for word in _BRACKETED for ends in ("()", "<>"))),
)
WORDS = _in_any_case(
    *("null", "none", "nil", "NaN", "undefined", "unknown", "missing", "empty", "blank", "-", "--"),
    *("not set", "not_set", "notset", "unset", "not available", "?", "default", "deleted", "false"),
    *("guest", "anonymous", "anon", "visitor", "unregistered", "walk-in", "游客", "匿名", "未知"),
    *("n.a.", "guest_user", "anonymous_user", "unknown_user", "not provided"),
)
_NUMBERS = (
    *("-1", "0.0", "-1.0", "-99", "-999", "-9999"),
    *("0" * size for size in range(1, 33)),
    *("9" * size for size in range(5, 20)),
)
_COUNTED = *WORDS, *_NUMBERS, "NA", "na"

_BUSY_PLACE = 3  # an id is compared with the third busiest, so that a robot or two cannot hide it
_FEWEST_ROWS, _FEWEST_OTHERS = 10, 5
_TIMES_FOR_WORDS, _TIMES_FOR_NUMBERS = 2, 3
_MOST_COMPARED = 1000  # this many item ids are examined to see whether they are codes

_BUSY, _OTHERS = "rows of a busy id", "other ids"


class IdCount(NamedTuple):
    """A key of the counter that the scan fills. There are a few hundred such keys at most."""

    side: str
    what: str  # an id whose rows are counted, or _BUSY or _OTHERS


def count_ids(side: str, ids: pa.Array, rows: Longs) -> dict[IdCount, int]:
    """Counts what `found_in` needs, given a chunk's distinct ids and the rows of each."""
    counted = *_COUNTED, "1"
    positions = pc.index_in(ids, pa.array(counted, ids.type)).fill_null(-1).to_numpy()
    found = {counted[positions[at]]: int(rows[at]) for at in np.flatnonzero(positions >= 0)}
    others = rows[(positions < 0) | (positions == len(_COUNTED))]
    if place := min(_BUSY_PLACE, len(others)):
        found |= {_BUSY: int(np.partition(others, -place)[-place]), _OTHERS: len(others)}
    return {IdCount(side, what): count for what, count in found.items()}


def found_in(tally: Counter[Any], side: str, item_ids: pa.Array) -> list[str]:
    """Returns the ids that could be real ones, and that the scan shows to be placeholders."""
    rows = Counter(
        {key.what: n for key, n in tally.items() if isinstance(key, IdCount) and key.side == side}
    )
    present = [each for each in _COUNTED if rows[each]]
    if not present or rows[_OTHERS] < _FEWEST_OTHERS:
        return []
    # However rare it is, a word among codes would be recommended as if it were an item.
    out_of_place = WORDS if side == "item" and _are_codes(item_ids) else ()
    return [each for each in present if each in out_of_place or _stands_out(each, rows)]


def _stands_out(value: str, rows: Counter[str]) -> bool:
    if value == "0" and rows["1"] > max(1.25 * rows[_BUSY], rows["0"] / 10):
        return False  # the ids are numbered from the busiest down
    times = _TIMES_FOR_NUMBERS if value in _NUMBERS else _TIMES_FOR_WORDS
    return rows[value] >= _FEWEST_ROWS and rows[value] > times * rows[_BUSY]


def _are_codes(ids: pa.Array) -> bool:
    """Whether nearly all ids have a digit, unlike names and titles."""
    some = ids[:_MOST_COMPARED]
    some = some.filter(pc.invert(pc.is_in(some, pa.array(WORDS, ids.type))))
    has_digit = pc.match_substring_regex(some.view(pa.binary()), "[0-9]")
    return bool(has_digit.true_count > 0.95 * len(some))
