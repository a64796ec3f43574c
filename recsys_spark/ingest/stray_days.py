"""Finds the newest day of real data, ignoring later days that hold only a few stray rows."""

from collections.abc import Mapping
from datetime import date
from statistics import median_low

_MOST_STRAY_DAYS = 10
_USUAL_DAYS = 7
DAYS_COMPARED = _MOST_STRAY_DAYS + _USUAL_DAYS

_STRAY_SHARE = 0.02
_LONG_GAP_DAYS, _STRAY_SHARE_AFTER_GAP = 7, 0.25
_FEW_ROWS, _DOZENS = 2, 24
_CLEARLY_FILLED_BYTES, _CLEARLY_FILLED_SHARE = 2**16, 0.1


def newest_filled(rows: Mapping[date, int]) -> date:
    """Returns the newest day that is not stray, given the row counts of the newest days."""
    days = sorted(rows, reverse=True)
    for passed in range(min(_MOST_STRAY_DAYS, len(days) // 2), 0, -1):
        before = [rows[day] for day in days[passed : passed + _USUAL_DAYS]]
        after_gap = (days[passed - 1] - days[passed]).days > _LONG_GAP_DAYS
        share = _STRAY_SHARE_AFTER_GAP if after_gap else _STRAY_SHARE
        strays = all(_is_stray(rows[day], before, share) for day in days[:passed])
        if strays and not _is_stray(rows[days[passed]], before, _STRAY_SHARE):
            return days[passed]
    return days[0]


def is_clearly_filled(sizes: Mapping[date, int]) -> bool:
    """Whether the newest day has so many bytes that its rows need no counting."""
    newest = sizes[max(sizes)]
    least = max(_CLEARLY_FILLED_BYTES, _CLEARLY_FILLED_SHARE * median_low(sizes.values()))
    return len(sizes) == 1 or newest >= least


def _is_stray(rows: int, before: list[int], share: float) -> bool:
    """Whether a day has too few rows, compared with the days `before` it.

    The test by share needs two earlier days, since a single one may be a bulk load.
    """
    usual = median_low(before)
    few = rows <= _FEW_ROWS and usual >= _DOZENS
    return few or (len(before) > 1 and rows < share * usual)
