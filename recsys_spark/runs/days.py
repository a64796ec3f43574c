"""A run's days: the recent ones whose events the gate counts, and the one that it serves."""

from collections.abc import Mapping
from datetime import date, timedelta

from recsys_spark.runs.manifest import Manifest

DailyCounts = dict[date, int]

WEEKS_KEPT = 8
LONGEST_DELAY = 3  # days; a source that is further behind today is an archive


def serving_day(run: Manifest, today: date) -> date:
    """Returns the day after the run's date, but at most today.

    Without --date, a source that is only a few days behind is served today too.
    """
    assert run.date
    if run.today and (run.today - run.date).days <= LONGEST_DELAY:
        return max(run.date, run.today)
    return max(run.date, min(run.date + timedelta(1), today))


def recent_days(events: Mapping[date, int], end: date) -> DailyCounts:
    """Returns each recent day's events. Empty days count as 0, from the first event onwards."""
    first = min(events, default=date.max)
    days = (end - timedelta(back) for back in range(7 * WEEKS_KEPT)[::-1])
    return {day: events.get(day, 0) for day in days if day >= first}
