"""Tells the newest day of data from later days that hold only stray rows."""

from collections.abc import Mapping
from datetime import date
from statistics import median_low

_MOST_STRAY_DAYS = 10
_USUAL_DAYS = 7
DAYS_COMPARED = _MOST_STRAY_DAYS + _USUAL_DAYS

_STRAY_SHARE = 0.02
_FEW_ROWS, _DOZENS = 2, 24
_PLAINLY_FILLED_BYTES, _PLAINLY_FILLED_SHARE = 2**16, 0.1


def newest_filled(rows: Mapping[date, int]) -> date:
    """From the rows of the newest days that have any."""
    days = sorted(rows, reverse=True)
    for passed in range(min(_MOST_STRAY_DAYS, len(days) // 2), 0, -1):
        before = [rows[day] for day in days[passed : passed + _USUAL_DAYS]]
        strays = all(_is_stray(rows[day], before) for day in days[:passed])
        if strays and not _is_stray(rows[days[passed]], before):
            return days[passed]
    return days[0]


def is_plainly_filled(sizes: Mapping[date, int]) -> bool:
    """Whether the newest day's bytes leave no doubt, so that no rows need counting."""
    newest = sizes[max(sizes)]
    least = max(_PLAINLY_FILLED_BYTES, _PLAINLY_FILLED_SHARE * median_low(sizes.values()))
    return len(sizes) == 1 or newest >= least


def _is_stray(rows: int, before: list[int]) -> bool:
    """A single earlier day may be a bulk load, so it doesn't show what share is usual."""
    usual = median_low(before)
    few = rows <= _FEW_ROWS and usual >= _DOZENS
    return few or (len(before) > 1 and rows < _STRAY_SHARE * usual)
