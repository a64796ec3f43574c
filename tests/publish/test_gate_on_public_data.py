"""The gate stays quiet on honest data. Its inputs are replayed by pandas, without training."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest

from recsys_spark.publish.days import source_delay, with_history
from recsys_spark.publish.gate import NEW_RATERS, NEW_RATINGS, REAL_GROWTH, gate_failures
from recsys_spark.publish.review import capped_growth
from recsys_spark.runs.days import recent_days
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.nights import recent_nights
from tests.helpers import config_of


def online_retail(datasets):
    rows = pd.read_csv(datasets / "online-retail/online_retail.csv.gz", dtype=str)
    rows = rows.dropna(subset="CustomerID")
    return rows["CustomerID"], rows["StockCode"], pd.to_datetime(rows["InvoiceDate"])


def deskdrop(datasets):
    rows = pd.read_csv(datasets / "deskdrop/interactions.csv")
    return rows["personId"], rows["contentId"], pd.to_datetime(rows["timestamp"], unit="s")


def manifest_of(events, day, live, known):
    """`known` is the live run's events."""
    pairs = events.groupby(["user", "item"], as_index=False)["day"].max()
    users, items, days = pairs["user"].nunique(), pairs["item"].nunique(), events["day"].dt.date
    run = Manifest(
        run_id=str(day),
        date=day,
        started=datetime.combine(day + timedelta(1), time(3), UTC),
        days=recent_days(days.value_counts().to_dict(), day),
        counts={"events": len(events), "items": items, "lists": users}
        | {"entries": min(100, items) * users, "popular_lists": 0},
        model={"name": "als"},
        figures={"eligible_items": items},
        earlier_nights=recent_nights(live),
    )
    run.days, run.delay_days = with_history(run, live), source_delay(run, live)
    if live and len(new := pairs[pairs["day"] > pd.Timestamp(live.date)]) >= 20:
        user, item = (new[side].isin(known[side]) for side in ("user", "item"))
        shares = {"users": user, "items": item, "either": user | item}
        run.figures |= {f"familiar_{name}": each.mean() for name, each in shares.items()}
        run.figures |= {NEW_RATINGS: len(new), NEW_RATERS: new["user"].nunique()}
    if live and any(
        run.counts[name] > 1.8 * live.counts[name] for name in ("events", "items", "lists")
    ):
        run.figures[REAL_GROWTH] = real_growth(events, known)
    return run


def real_growth(*nights):
    of_users = [each.drop_duplicates(["user", "item", "day"])["user"] for each in nights]
    of_items = [each.drop_duplicates(["user", "item"])["item"] for each in nights]
    return capped_growth(
        *([ids.value_counts().to_numpy() for ids in side] for side in (of_users, of_items))
    )


@cache
def log_of(read, datasets):
    user, item, times = read(datasets)
    codes = {"user": pd.factorize(user)[0], "item": pd.factorize(item)[0]}
    return pd.DataFrame(codes | {"time": times.to_numpy(), "day": times.dt.normalize().to_numpy()})


@pytest.mark.parametrize("window", [7, 14, 28])
@pytest.mark.parametrize("read", [online_retail, deskdrop])
def test_few_ordinary_nights_of_a_year_are_held_and_never_three_in_a_row(datasets, read, window):
    log = log_of(read, datasets)
    per_day = log["day"].value_counts()
    config = config_of({"path": "log.csv", "time": "t", "window_days": window})
    live, known, held, ordinary = None, None, {}, []
    for day in pd.date_range(log["day"].min(), log["day"].max()):
        events = log[log["day"].between(day - timedelta(window - 1), day)]
        if events.empty:  # such a run stops with an error
            continue
        run = manifest_of(events, day.date(), live, known)
        if reasons := gate_failures(run, live, config):
            held[day] = reasons
        else:
            live, known = run, events
        # A day with under a quarter of its weekday's events, such as a holiday, is to be held.
        usual = np.median([per_day.get(day - timedelta(weeks=back), 0) for back in range(1, 5)])
        ordinary += [day] * int(per_day.get(day, 0) >= usual / 4)
    wrongly = {str(day.date()): held[day] for day in ordinary if day in held}
    print(f"{len(wrongly)} of {len(ordinary)} ordinary nights held, {len(held)} in all:", wrongly)
    assert len(ordinary) >= 300 and len(wrongly) <= 0.02 * len(ordinary)
    assert "HHH" not in "".join("H" if day in held else "." for day in ordinary)


@pytest.mark.parametrize("read", [online_retail, deskdrop])
def test_a_first_trial_passes_although_the_export_ends_in_mid_day(datasets, read):
    user, item, times = read(datasets)
    log = pd.DataFrame({"user": user, "item": item, "day": times.dt.normalize()})
    run = manifest_of(log, times.max().date(), None, None)
    run.today, run.started = date(2026, 3, 15), datetime(2026, 3, 15, tzinfo=UTC)
    run.delay_days = source_delay(run, None)
    assert gate_failures(run, None, config_of({"path": "log.csv", "time": "t"})) == []
