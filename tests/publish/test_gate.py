from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pytest

from recsys_spark.publish.days import source_delay, with_history
from recsys_spark.publish.gate import REAL_GROWTH, gate_failures
from recsys_spark.runs.days import recent_days
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.nights import recent_nights
from recsys_spark.runs.results import Estimate, Evaluation, Outcome, RankerSummary, SplitFacts
from tests.helpers import config_of

MONDAY = date(2026, 3, 2)


def manifest(events_on, day, window, today=None, overlap=0.1, change=0.06, figures=(), **counts):
    """Of a run on the morning after `day`, or without --date on `today`."""
    days = {day - timedelta(back): events_on(day - timedelta(back)) for back in range(window)}
    events = sum(days.values())
    return Manifest(
        run_id="a",
        date=day,
        today=today,
        started=datetime.combine(today or day + timedelta(1), time(3), UTC),
        days=recent_days({key: n for key, n in days.items() if n}, day),
        counts={"events": events, "items": 500, "lists": events, "entries": 100 * events}
        | {"popular_lists": 0, **counts},
        model={"name": "als"},
        lists={"dispersion@20": Estimate(value=overlap), "change@20": Estimate(value=change)},
        figures=dict(figures),
    )


def real_events(run, window):
    return sum(run.days.get(run.date - timedelta(back), 0) for back in range(window))


def judge(run, live, window=14, retuned=False, **gate):
    """The events of the manifests' days count as real, and any others as duplicated rows."""
    if live and (real := real_events(run, window)) > 1.8 * real_events(live, window):
        run.figures[REAL_GROWTH] = real / max(1, real_events(live, window))
    run.earlier_nights = recent_nights(live)
    run.days, run.delay_days = with_history(run, live), source_delay(run, live)
    config = config_of({"path": "log.csv", "time": "t", "window_days": window}, gate=gate)
    return "; ".join(gate_failures(run, live, config, retuned))


@pytest.mark.parametrize("window", [3, 7, 14, 60])
@pytest.mark.parametrize("closed", [(), (5,), (5, 6), (0,)])
@pytest.mark.parametrize("date_given", [True, False])
def test_a_shop_with_closed_days_is_never_held(window, closed, date_given):
    def events_on(day):
        usual = np.random.default_rng(day.toordinal()).integers(850, 1150)
        return 0 if day.weekday() in closed else int(usual)

    live = None
    for today in (MONDAY + timedelta(night) for night in range(40)):
        day = today - timedelta(1)
        while not (date_given or events_on(day)):
            day -= timedelta(1)
        run = manifest(events_on, day, window, None if date_given else today)
        assert judge(run, live, window) == "", today
        live = run


@pytest.mark.parametrize(("events", "reason"), [(100, "has 100 events"), (0, "is missing")])
@pytest.mark.parametrize("window", [7, 14])
def test_a_thin_last_day_is_held(events, reason, window):
    live = manifest(lambda _: 1000, MONDAY - timedelta(1), window)
    run = manifest(lambda day: events if day == MONDAY else 1000, MONDAY, window)
    assert f"2026-03-02 {reason}, where a Monday usually has 1,000" in judge(run, live, window)
    assert judge(run, live, window, enabled=False) == ""
    assert reason in judge(run, None, window)


def test_today_is_not_complete_yet():
    live = manifest(lambda _: 1000, MONDAY - timedelta(1), 14)
    run = manifest(lambda day: 20 if day == MONDAY else 1000, MONDAY, 14, today=MONDAY)
    assert judge(run, live) == ""


@pytest.mark.parametrize(("behind", "held"), [(0, True), (1, True), (2, True), (200, False)])
def test_a_source_that_stops_is_noticed_without_a_date_but_an_archive_is_not(behind, held):
    live = manifest(lambda _: 1000, MONDAY, 14, today=MONDAY + timedelta(behind))
    run = manifest(lambda _: 1000, MONDAY, 14, today=MONDAY + timedelta(max(behind, 1) + 1))
    judge(live, None)
    assert ("is missing" in judge(run, live)) == held


def test_a_source_that_stops_before_a_closed_day_stays_held():
    friday, live, held = MONDAY + timedelta(4), None, []
    for night in range(1, 10):
        run = manifest(
            lambda day: 1000 * (day.weekday() != 5), friday, 14, friday + timedelta(night)
        )
        held.append(bool(judge(run, live)))
        live = live if held[-1] else run
    assert held == [False] * 2 + [True] * 7


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"events": 6000}, "6,000 events, from 14,000"),
        ({"lists": 100}, "100 users with a list"),
        ({"items": 10}, "10 items"),
        ({"popular_lists": 13_000}, "share of personal lists"),
        ({"entries": 14_000}, "share of places filled"),
        ({"overlap": 0.9}, "difference between two users' lists"),
    ],
)
def test_collapsed_input_and_degenerate_lists_are_held(changes, reason):
    live, run = (manifest(lambda _: 1000, MONDAY, 14, **each) for each in ({}, changes))
    assert reason in judge(run, live)
    assert judge(run, None) == ""


USUAL = {"eligible_items": 500, "familiar_users": 0.8, "familiar_items": 0.9, "familiar_either": 1}


def reasons_of(*nights):
    """Each night is its changes from a usual one. A night that is held is released by force."""
    live, found = None, []
    for number, changes in enumerate(nights):
        changes = changes | {"figures": USUAL | changes.get("figures", {})}
        run = manifest(lambda _: 1000, MONDAY + timedelta(number), 14, **changes)
        found.append(judge(run, live))
        run.forced, live = bool(found[-1]), run
    return found


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"figures": {"eligible_items": 25}}, "collapsed to 25 eligible items, from 500"),
        ({"change": 0.97}, "97% of the entries are new, where 6% is usual"),
        ({"events": 28_000}, "jumped to 28,000 events"),
        ({"items": 5000}, "jumped to 5,000 items"),
        ({"figures": {"familiar_either": 0.02}}, "only 2% of the new ratings have a user or an"),
        ({"figures": {"familiar_users": 0.05}}, "only 5% of the new ratings have a user that"),
        ({"figures": {"empty_lists": 1}}, "100% of the lists are empty"),
    ],
)
def test_an_odd_night_is_held_and_the_return_to_normal_is_not(changes, reason):
    *before, odd, repaired, later = reasons_of({}, {}, changes, {}, {})
    assert reason in odd
    assert [*before, repaired, later] == [""] * 4


def test_a_forced_night_does_not_blunt_the_gate_for_the_next_one_like_it():
    odd = {"change": 0.97, "figures": {"familiar_either": 0.0}}
    last = reasons_of({}, {}, odd, {}, {}, {}, odd)[-1]
    assert "97% of the entries are new" in last and "ids are unfamiliar" in last


def test_a_new_level_needs_force_only_once():
    reasons = reasons_of(*[{}] * 5, *[{"events": 3000}] * 10)
    assert [at for at, reason in enumerate(reasons) if reason] == [5]


def held_nights(events_on, window, force):
    """The nights that are held, counted from the 35th of 70."""
    live, held = None, []
    for night in range(-35, 35):
        run = manifest(
            lambda day: events_on((day - MONDAY).days), MONDAY + timedelta(night), window
        )
        held += [night] * bool(judge(run, live, window))
        live = run if force or night not in held else live
    return held


@pytest.mark.parametrize("window", [3, 7, 14, 28])
def test_a_peak_and_its_end_are_not_held(window):
    assert held_nights(lambda day: 8000 if 0 <= day < 7 else 1000, window, force=False) == []


@pytest.mark.parametrize("window", [3, 7, 14, 28])
@pytest.mark.parametrize(
    ("events", "force", "held"), [(200, True, [0]), (200, False, [0, 1]), (30, True, [0])]
)
def test_a_lasting_fall_takes_one_force_or_two_nights(window, events, force, held):
    assert held_nights(lambda day: events if day >= 0 else 1000, window, force) == held


def test_a_source_with_only_stray_rows_stays_held():
    assert held_nights(lambda day: 20 if day >= 0 else 1000, 14, force=False)[:7] == [*range(7)]


def test_lost_days_do_not_pass_for_a_quiet_week():
    live = manifest(lambda _: 1000, MONDAY - timedelta(1), 14)
    run = manifest(lambda day: 1000 * (day > MONDAY - timedelta(4)), MONDAY, 14)
    assert "collapsed to 4,000 events, from 14,000" in judge(run, live)


def test_a_steady_slide_is_held():
    reasons = reasons_of({}, {}, {}, {"events": 9000}, {"events": 6000})
    assert reasons[3:] == ["", "the input has collapsed to 6,000 events, from 14,000"]


def test_a_young_source_may_double_and_new_settings_may_change_every_list():
    young = (manifest(lambda d: 1000 * (d >= MONDAY), MONDAY + timedelta(n), 14) for n in (1, 0))
    assert judge(*young) == ""
    live = manifest(lambda _: 1000, MONDAY, 14)
    run = manifest(lambda _: 1000, MONDAY + timedelta(1), 14, change=0.95)
    assert judge(run, live, retuned=True) == ""
    assert judge(run, live).startswith("95% of the entries are new")


@pytest.mark.parametrize(("window", "events"), [(14, 100), (14, 500), (7, 100)])
@pytest.mark.parametrize("behind", [1, 200])
def test_a_first_run_without_a_date_is_held_for_a_half_loaded_day(window, events, behind):
    today = MONDAY + timedelta(behind)
    run = manifest(lambda day: events if day == MONDAY else 1000, MONDAY, window, today)
    assert f"2026-03-02 has {events} events" in judge(run, None, window)


def test_a_limit_applies_to_each_group_that_is_served():
    def outcome(ndcg):
        return Outcome(settings={}, seconds={}, metrics={"ndcg@20": Estimate(value=ndcg)})

    run = manifest(lambda _: 1000, MONDAY, 14)
    run.evaluation = Evaluation(
        split=SplitFacts(
            kind="time", training_ratings=1, test_users=1, new_users=0, relevant_pairs=1
        ),
        models={"als": outcome(0.3), "new": outcome(0.01), "popular": outcome(0.0)},
        served=["als", "new"],
    )
    reason = judge(run, None, min_metrics={"ndcg@20": 0.1})
    assert reason == "ndcg@20 of new is 0.01, below its limit of 0.1"


def test_another_ranker_may_change_every_list_but_not_make_them_all_alike():
    def reason(overlap):
        run = manifest(lambda _: 1000, MONDAY + timedelta(1), 14, overlap=overlap, change=0.95)
        run.ranker = RankerSummary(name="auto", chosen="trending", reason="", used=["trending"])
        return judge(run, manifest(lambda _: 1000, MONDAY, 14))

    assert reason(0.2) == ""
    assert reason(0.95).startswith("the lists are degenerate")
