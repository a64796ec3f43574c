"""The events of each recent day, as a manifest keeps them for the gate."""

from collections.abc import Mapping
from datetime import date, timedelta

DailyCounts = dict[date, int]

WEEKS_KEPT = 8


def recent_days(events: Mapping[date, int], end: date) -> DailyCounts:
    """The events of each recent day, with a 0 for an empty one after the first that has any."""
    first = min(events, default=date.max)
    days = (end - timedelta(back) for back in range(7 * WEEKS_KEPT)[::-1])
    return {day: events.get(day, 0) for day in days if day >= first}
