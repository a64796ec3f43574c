"""Whether the source's last complete day arrived, judged by that weekday in earlier weeks."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from statistics import median_low
from zoneinfo import ZoneInfo

from recsys_spark.config.schema import Config
from recsys_spark.runs.days import LONGEST_DELAY, WEEKS_KEPT, DailyCounts
from recsys_spark.runs.manifest import Manifest, Night

# Each of these is a share of a day's usual events.
_THIN = 0.25
_STEADY, _THIN_IF_STEADY = 0.8, 0.6  # a source is steady if no day was below _STEADY
_LOWEST_NEW_LEVEL = 0.1  # less may be only the late rows of a source that has stopped

_WEEKS_COMPARED = 4
_FEWEST_USUAL = 10  # with fewer events, chance alone empties a day
_MOST_THIN_DAYS = 0.25  # a source that is thin more often has no usual day
_FEWEST_DAYS = 5  # needed to judge how steady a source is


def with_history(run: Manifest, live: Manifest | None) -> DailyCounts:
    """Returns the run's daily counts, extended by the live run's in case the window is short."""
    if not (run.days and run.date and live):
        return run.days
    known, oldest = live.days | run.days, run.date - timedelta(weeks=WEEKS_KEPT)
    return {day: known[day] for day in sorted(known) if oldest < day <= run.date}


def source_delay(run: Manifest, live: Manifest | None) -> int | None:
    """Returns how many days behind today the source was when it last gained a day."""
    if not (run.today and run.date):
        return None
    stalled = live and live.date == run.date and live.delay_days is not None
    return live.delay_days if live and stalled else (run.today - run.date).days


def _days_due(run: Manifest, live: Manifest | None, timezone: str) -> list[date]:
    """Returns the last complete day, and any earlier ones that are missing at the data's end."""
    assert run.date
    last = run.date
    if run.today and live and live.delay_days is not None and live.delay_days <= LONGEST_DELAY:
        # The date came from the data, so a source that has stopped would just repeat it.
        last = max(last, run.today - timedelta(live.delay_days))
    last = min(last, run.started.astimezone(ZoneInfo(timezone)).date() - timedelta(1))
    return [last - timedelta(back) for back in range(max(1, (last - run.date).days))]


def events_in_window(run: Manifest, live: Manifest, config: Config) -> Callable[[Night], int]:
    """Returns a function that counts the events in a night's window, as at least 1.

    Each day takes the higher of the two runs' counts, so that lost data cannot excuse a fall.
    """
    counts = {day: max(run.days.get(day, 0), live.days.get(day, 0)) for day in run.days | live.days}
    window = config.source.window_days or float("inf")

    def count(night: Night) -> int:
        ages = ((night.date - day).days if night.date else 0 for day in counts)
        return max(
            1, sum(n for age, n in zip(ages, counts.values(), strict=True) if 0 <= age < window)
        )

    return count


def thin_days(run: Manifest, live: Manifest | None, config: Config) -> Iterator[str]:
    """Yields a reason for each expected day that has too few events."""
    days = run.days
    for day in _days_due(run, live, config.source.timezone) if days else ():
        judged = (other for other in days if other < day and _usual(days, other) >= _FEWEST_USUAL)
        shares = {other: days[other] / _usual(days, other) for other in judged}
        limit = config.gate.min_day_share
        limit = _limit([*shares.values()], run, live) if limit is None else limit
        usual, of_what = _usual(days, day), f"a {day:%A} usually has"
        if not usual and days.get(day):
            usual, of_what = _quietest(days, day), "the quietest other day has"
        is_erratic = sum(s < limit for s in shares.values()) > max(2, _MOST_THIN_DAYS * len(shares))
        if usual < _FEWEST_USUAL or is_erratic:
            continue
        if days.get(day, 0) < limit * usual * _level(shares, limit, live):
            found = f"has {days[day]:,} events" if days.get(day) else "is missing"
            yield f"the day {day} {found}, where {of_what} {usual:,}"


def _limit(shares: list[float], run: Manifest, live: Manifest | None) -> float:
    """Returns the share of the usual events that a day needs, given earlier days' shares."""
    if len(shares) < _FEWEST_DAYS:
        return _THIN
    if min(shares) >= _STEADY:
        return _THIN_IF_STEADY
    # An old export often ends in the middle of a day, and a first run replaces no lists.
    return 0 if not live and (run.delay_days or 0) > LONGEST_DELAY else _THIN


def _level(shares: dict[date, float], limit: float, live: Manifest | None) -> float:
    """Returns the share of its usual events that the source has settled at after a fall, or 1.

    A fall counts as lasting once its day has gone live, or once it has lasted for two days.
    """
    last_two = [share for share in shares.values() if share][-2:]
    levels = [max(last_two)] if len(last_two) == 2 and min(last_two) >= _LOWEST_NEW_LEVEL else []
    levels += [shares.get(live.date, 1)] if live and live.date else []
    return min((level for level in levels if 0 < level < limit), default=1)


def _quietest(days: DailyCounts, day: date) -> int:
    """Falls back to the quietest earlier day as the baseline, in a first run of one week."""
    earlier = [events for other, events in days.items() if other < day]
    return min(filter(None, earlier), default=0) if len(earlier) == 6 else 0


def _usual(days: DailyCounts, day: date) -> int:
    """Returns that weekday's median events, or 0 for an unseen weekday, which may be closed."""
    earlier = (day - timedelta(weeks=back) for back in range(1, WEEKS_KEPT + 1))
    return median_low([days[each] for each in earlier if each in days][:_WEEKS_COMPARED] or [0])
