from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset.statuses import USED
from recsys_spark.errors import InputError
from recsys_spark.inference import fold_in
from recsys_spark.ingest.ratings import neutral_stars
from tests.helpers import ingested, read_table, write


def test_weights_decay_and_log_equal_pandas(spark, tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame({name: random.integers(12, size=400) for name in ("user", "item", "age")})
    log["play"] = np.where(random.random(400) < 0.2, np.nan, random.integers(100, size=400))
    log["kind"] = random.choice(["view", "Like", "hide", "ping"], 400)
    log["time"] = pd.Timestamp("2026-03-15 12:00") - pd.to_timedelta(log["age"], "D")
    log.to_csv(tmp_path / "log.csv", index=False)
    kinds = {"view": 1, "like": 3, "hide": -6, "ping": 0}
    settings = {"weights": {"play": 0.01}, "events": {"column": "kind", "weights": kinds}}

    source = {"path": str(tmp_path / "log.csv"), "time": "time", "window_days": 10}
    ratings, _, counts = ingested(spark, source, ratings=settings | {"half_life_days": 3})

    used = log[(log["age"] < 10) & (log["kind"] != "ping")]
    values = used["play"].fillna(0) * 0.01 + used["kind"].str.lower().map(kinds)
    pair = [used["user"].astype(str), used["item"].astype(str)]
    sums = (values * 0.5 ** (used["age"] / 3)).groupby(pair).sum()
    assert ratings == pytest.approx((np.sign(sums) * np.log2(1 + sums.abs())).to_dict(), abs=1e-6)
    assert counts["rows_outside_window"] == (log["age"] >= 10).sum()
    assert counts["events"] == len(used)


def test_values_that_cancel_give_exactly_zero(spark, tmp_path):
    path = write(tmp_path / "log.csv", "user,item,n\na,x,0.1\na,x,0.2\na,x,-0.3\nb,x,1")
    assert ingested(spark, {"path": path}, ratings={"weights": {"n": 1}})[0] == {
        ("a", "x"): 0,
        ("b", "x"): 1,
    }


@pytest.mark.parametrize(
    ("source", "settings", "stars"),
    [({"time": "t"}, {}, 2), ({}, {}, 3.5), ({"time": "t"}, {"half_life_days": 5}, 2.25)],
    ids=["the latest", "the mean", "faded toward neutral"],
)
def test_stars(spark, tmp_path, source, settings, stars):
    path = write(
        tmp_path / "log.csv", "user,item,r,t\na,x,2,2026-03-10\na,x,5,2026-03-01\nb,x,5,2026-03-15"
    )
    found = ingested(
        spark, {"path": path} | source, date(2026, 3, 15), ratings={"column": "r"} | settings
    )
    assert found[0] == {("a", "x"): stars, ("b", "x"): 5}


def test_counts_are_not_taken_for_stars(spark, tmp_path):
    path = write(tmp_path / "log.csv", "user,item,n\na,v,0\na,w,1\na,x,2\na,y,7\na,z,900")
    with pytest.raises(InputError, match=r"ratings.weights: \{n: 1\}"):
        ingested(spark, {"path": path}, ratings={"column": "n"})


def test_each_filter_counts_what_it_removes_and_seen_comes_before_them(spark, tmp_path):
    today = ["ann x", "ann y", "ann rare", "ann spam", "bob x", "bob y", "bob y", "lazy x"]
    today += ["troll x", "troll rare", *["bot x"] * 5]
    rows = [f"{pair} 2026-03-15" for pair in today] + ["bob old 2026-03-01", "bob older 2026-01-01"]
    path = write(tmp_path / "log.csv", "\n".join(["user item t", *rows]).replace(" ", ","))
    filters = {
        "blocked_users": {
            "path": write(tmp_path / "users.csv", "id\n troll\ntroll "),
            "column": "id",
        },
        "blocked_items": {"sql": "select 'spam' as id", "column": "id"},
        "max_events_per_user_per_day": 4,
        "min_users_per_item": 2,
        "min_items_per_user": 2,
    }

    source = {"path": path, "time": "t", "window_days": 7}
    ratings, unrated, counts = ingested(spark, source, filters=filters, recommend={"seen_days": 30})

    assert set(ratings) == {("ann", "x"), ("ann", "y"), ("bob", "x"), ("bob", "y")}
    seen = {("ann", "rare"), ("ann", "spam"), ("lazy", "x"), ("bot", "x"), ("bob", "old")}
    assert unrated == seen
    removed = {
        name: (counts[f"events_removed_by_{name}"], counts[f"ratings_removed_by_{name}"])
        for name in filters
    }
    assert list(removed.values()) == [(2, 2), (1, 1), (5, 1), (1, 1), (1, 1)]
    assert (counts["events"], counts["rows_outside_window"], counts["rows_read"]) == (5, 2, 17)


def test_stray_values_do_not_change_the_scale_of_stars(spark):
    events = stars_of(spark, {-1: 1, 99: 1} | dict.fromkeys(range(1, 6), 60))
    assert neutral_stars(events, Ratings(column="stars"), implicit=True) == 2.5


def stars_of(spark, rows):
    """Events with so many rows of each value."""
    values = [(USED, at, float(value)) for value, count in rows.items() for at in range(count)]
    return spark.createDataFrame(values, "status string, user int, value double")


@pytest.mark.parametrize("stray", [1e12, -5.0])
def test_one_user_does_not_change_the_scale_of_stars(spark, stray):
    events = stars_of(spark, dict.fromkeys(range(1, 6), 10))
    events = events.union(spark.createDataFrame([(USED, 99, stray)] * 20, events.schema))
    assert neutral_stars(events, Ratings(column="stars"), implicit=False) == 2.5


@pytest.mark.parametrize("mark", [0, -1])
@pytest.mark.slow
def test_a_mark_for_not_rated_is_asked_about_and_then_only_seen(spark, tmp_path, mark):
    rated = {("a", "x"): 9, ("a", "y"): 3, ("b", "x"): 7, ("b", "z"): 10, ("c", "y"): 8}
    unrated = {(user, item) for user in "abcd" for item in "xyz"} - set(rated)
    rows = [f"{user},{item},{rated.get((user, item), mark)}" for user, item in [*rated, *unrated]]
    source = {"path": write(tmp_path / "log.csv", "\n".join(["user,item,r", *rows]))}

    for settings, feedback in [({}, "implicit"), ({"neutral": 5}, "explicit")]:
        with pytest.raises(InputError, match=f"r is {mark} on 58% .* ratings.zero: unrated"):
            ingested(
                spark, source, ratings={"column": "r"} | settings, model={"feedback": feedback}
            )
    found = ingested(spark, source, ratings={"column": "r", "zero": "unrated"})
    assert (*found[:2], found[2]["rows_unrated"]) == (rated, unrated, 7)
    assert len(ingested(spark, source, ratings={"column": "r", "zero": "lowest"})[0]) == 12


@pytest.mark.parametrize(
    ("rows", "neutral"),
    [
        ({0: 90, 1: 10}, 0.5),
        ({-1: 30, 1: 50, 2: 20}, 0),
        ({-2: 5, -1: 9, 0: 60, 1: 9, 2: 9, 3: 5}, 0),
        (dict(enumerate([12, 4, 3, 3, 4, 6, 7, 10, 14, 15, 22])), 5),
    ],
    ids=["thumbs", "dislike, like and love", "signed", "0 to 10 with a peak at each end"],
)
def test_scales_that_include_their_lowest_value_need_no_setting(spark, rows, neutral):
    assert neutral_stars(stars_of(spark, rows), Ratings(column="r"), implicit=True) == neutral


def test_a_blocked_user_is_in_no_stored_table(run_job, tmp_path):
    rows = [f"{user},{rest},2026-03-15" for user in ("ann", "troll") for rest in ("x,1", "y,?")]
    path = write(tmp_path / "log.csv", "\n".join(["user,item,n,t", *rows]))
    source = {"path": path, "user": "user", "item": "item", "time": "t", "max_rejected_share": 1}
    job = {
        "source": source,
        "ratings": {"weights": {"n": 1}},
        "filters": {"blocked_users": {"sql": "select 'troll' as id", "column": "id"}},
        "export": {"redis": {"url": "redis://127.0.0.1:1", "active_days": 1}},
    }
    run = run_job(job, stages=["ingest"])
    for name in ("rejected", "activity", "events", "ratings"):
        assert list(read_table(run, name)["user"]) == ["ann"]
    files = Path(run.folder.shown).rglob("*.parquet")
    assert [file for file in files if b"troll" in file.read_bytes()] == []


def test_fold_in_fades_old_stars_toward_neutral_as_a_run_would(spark):
    pairs = spark.createDataFrame([(5.0, None), (5.0, 1.0)], "old float, rating float")
    combined = fold_in._combined(Ratings(column="stars", half_life_days=2), 2, 3.0)
    assert [row[0] for row in pairs.select(combined).collect()] == [4.0, 1.0]
