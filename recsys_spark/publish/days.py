"""Whether the source's last complete day arrived, judged by that weekday in earlier weeks."""

from datetime import date, timedelta
from statistics import median_low
from zoneinfo import ZoneInfo

from recsys_spark.runs.daily_counts import WEEKS_KEPT, DailyCounts
from recsys_spark.runs.manifest import Manifest

_WEEKS_COMPARED = 4
_FEWEST_USUAL = 10  # with fewer events, chance alone empties a day
_MOST_THIN_DAYS = 0.25  # a source that is thin more often has no usual day
_THIN_SHARES = 0.25, 0.6  # of a usual day: for an erratic source, and for a steady one
_FEWEST_DAYS = 5  # that show how steady a source is
_LONGEST_DELAY = 3  # days; a source that is further behind is an archive


def with_history(run: Manifest, live: Manifest | None) -> DailyCounts:
    """The run's daily counts, extended by the live run's, which a short window needs."""
    if not (run.days and run.date and live):
        return run.days
    known, oldest = live.days | run.days, run.date - timedelta(weeks=WEEKS_KEPT)
    return {day: known[day] for day in sorted(known) if oldest < day <= run.date}


def delay_of(run: Manifest, live: Manifest | None) -> int | None:
    """How many days behind today the source was when it last gained a day."""
    if not (run.today and run.date):
        return None
    stalled = live and live.date == run.date and live.delay_days is not None
    return live.delay_days if live and stalled else (run.today - run.date).days


def days_due(run: Manifest, live: Manifest | None, timezone: str) -> list[date]:
    """The last complete day, and before it any others that should have come after the data ends."""
    assert run.date
    last = run.date
    if run.today and live and live.delay_days is not None and live.delay_days <= _LONGEST_DELAY:
        # The date came from the data, so a source that has stopped would just repeat it.
        last = max(last, run.today - timedelta(live.delay_days))
    last = min(last, run.started.astimezone(ZoneInfo(timezone)).date() - timedelta(1))
    return [last - timedelta(back) for back in range(max(1, (last - run.date).days))]


def usual_share(run: Manifest, events: float, window_days: int | None) -> float:
    """The share of an earlier night's events to expect. Closed days shrink a short window."""
    if not (window_days and window_days < 7 and run.date):
        return 1.0
    week_ago = [run.days.get(run.date - timedelta(7 + back)) for back in range(window_days)]
    if None in week_ago:
        return max(window_days - 2, 0) / window_days
    return min(1.0, sum(filter(None, week_ago)) / events)


def is_old_export(run: Manifest, live: Manifest | None) -> bool:
    """Whether this is a first run on data that ended days ago, whose last day may be partial."""
    return not live and (run.delay_days or 0) > _LONGEST_DELAY


def thin_day(
    days: DailyCounts, day: date, share: float | None, lenient: bool = False
) -> str | None:
    """Why that day falls short, if it does. Without a share, earlier days show what is normal."""
    judged = [other for other in days if other < day and _usual(days, other) >= _FEWEST_USUAL]
    shares = [days[other] / _usual(days, other) for other in judged]
    share = _thin_share(shares, lenient) if share is None else share
    usual, of_what = _usual(days, day), f"a {day:%A} usually has"
    if not usual and days.get(day):
        usual, of_what = _quietest(days, day), "the quietest other day has"
    if usual < _FEWEST_USUAL or days.get(day, 0) >= share * usual:
        return None
    if sum(each < share for each in shares) > max(2, _MOST_THIN_DAYS * len(shares)):
        return None
    found = f"has {days[day]:,} events" if days.get(day) else "is missing"
    return f"the day {day} {found}, where {of_what} {usual:,}"


def _thin_share(shares: list[float], lenient: bool) -> float:
    """Well below the thinnest of the earlier days, each as a share of its usual events.

    With `lenient`, only a steady source is held to anything.
    """
    least, most = _THIN_SHARES
    if len(shares) < _FEWEST_DAYS:
        return least
    if lenient:
        return min(0.7 * min(shares) ** 4, most)
    return max(least, min(0.7 * min(shares) ** 2, most))


def _quietest(days: DailyCounts, day: date) -> int:
    """For a first run of one week, which has seen every weekday but this one."""
    earlier = [events for other, events in days.items() if other < day]
    return min(filter(None, earlier), default=0) if len(earlier) == 6 else 0


def _usual(days: DailyCounts, day: date) -> int:
    """That weekday's median events, or 0 if it has not been seen, since it may be a closed day."""
    earlier = (day - timedelta(weeks=back) for back in range(1, WEEKS_KEPT + 1))
    return median_low([days[each] for each in earlier if each in days][:_WEEKS_COMPARED] or [0])
