from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys_spark.errors import InputError
from recsys_spark.evaluation.holdout import hold_out
from recsys_spark.progress import Progress
from recsys_spark.runs.store import RunStore
from tests.helpers import config_of, ingested, read_table, write


@pytest.fixture
def split(spark, tmp_path):
    """The training ratings as a dictionary, the test pairs as another, and the facts."""

    def make(source, validation=False, **sections):
        run = RunStore(spark, str(tmp_path / "out"), "evaluations").begin(None)
        holdout = hold_out(run, config_of(source, **sections), None, Progress(), validation)
        train, test = (
            read_table(run, name).set_index(["user", "item"]) for name in ("ratings", "test")
        )
        return train["rating"].to_dict(), test["relevant"].to_dict(), holdout.facts

    return make


def events(seed, rows):
    random = np.random.default_rng(seed)
    users, items = random.geometric(0.03, (2, rows))
    days = pd.Timestamp("2026-03-01") + pd.to_timedelta(random.integers(20, size=rows), "D")
    return pd.DataFrame({"user": users, "item": items, "time": days}).astype(str)


def pairs_in(table):
    return set(zip(table["user"], table["item"], strict=True))


@pytest.mark.slow
def test_a_random_split_is_disjoint_whole_and_the_same_in_any_partitions(split, tmp_path):
    log = events(0, 3000)
    train, test, _ = split({"path": write(tmp_path / "one.csv", log.to_csv(index=False))})
    assert set(train) | set(test) == pairs_in(log)
    assert not set(train) & set(test)
    assert 0.27 < len(test) / len(pairs_in(log)) < 0.32
    for side in (0, 1):
        assert {pair[side] for pair in test} <= {pair[side] for pair in train}

    for part in range(7):
        write(tmp_path / f"many/{part}.csv", log[::-1][part::7].to_csv(index=False))
    assert split({"path": str(tmp_path / "many")})[:2] == (train, test)

    inner, validation, _ = split({"path": str(tmp_path / "many")}, validation=True)
    assert validation and set(inner) | set(validation) == set(train)


@pytest.mark.slow
def test_nothing_of_the_test_period_reaches_training(spark, split, tmp_path):
    log = events(1, 3000)
    past = log[log["time"] < "2026-03-18"]
    sections = {
        "ratings": {"half_life_days": 3},
        "filters": {"min_users_per_item": 3, "min_items_per_user": 3},
    }
    sources = [
        {
            "path": write(tmp_path / name, rows.to_csv(index=False)),
            "time": "time",
            "window_days": 10,
        }
        for name, rows in (("all.csv", log), ("past.csv", past))
    ]

    train, test, facts = split(sources[0], evaluate={"test_days": 3}, **sections)

    assert train == ingested(spark, sources[1], **sections)[0]
    window = past[past["time"] >= "2026-03-08"]
    assert set(test) == pairs_in(log.drop(past.index)) - pairs_in(window)
    assert facts.new_users == len({user for user, _ in test} - set(window["user"])) > 0

    _, _, inner = split(sources[0], validation=True, evaluate={"test_days": 3})
    assert date(2026, 3, 15) <= inner.first_test_day <= inner.last_test_day == date(2026, 3, 17)


@pytest.mark.slow
def test_by_default_the_newest_fifth_is_held_out(split, tmp_path):
    rows = [f"u,i{day},2026-03-{day:02}" for day in range(1, 11)] + ["new,i1,2026-03-01"] * 2
    source = {"path": write(tmp_path / "log.csv", "\n".join(["user,item,t", *rows])), "time": "t"}
    assert set(split(source)[1]) == {("u", "i8"), ("u", "i9"), ("u", "i10")}
    with pytest.raises(InputError, match=r"no event is earlier.*split: random"):
        split(source | {"where": "t = '2026-03-01'"})


@pytest.mark.slow
def test_a_test_file_loses_seen_pairs_and_blocked_ids(split, tmp_path):
    source = {"path": write(tmp_path / "log.csv", "user,item,stars\na,x,5\nb,y,1\nb,z,5")}
    rows = "ITEM;user;stars\nx;a;5\ny;a;4\nz;a;3\nspam;a;5\nx;new;5"
    spam = {"path": write(tmp_path / "spam.csv", "id\nspam"), "column": "id"}
    sections = {"ratings": {"column": "stars"}, "filters": {"blocked_items": spam}}
    settings = {"test": {"path": write(tmp_path / "test.csv", rows)}, "min_rating": 4}

    _, test, _ = split(source, evaluate=settings | {"new_users": "skip"}, **sections)

    assert test == {("a", "y"): True, ("a", "z"): False}
    stars = {"test": settings["test"] | {"ratings": {"column": "stars", "neutral": 3}}}
    assert split(source, evaluate=stars)[1].items() >= test.items()
    write(tmp_path / "test.csv", "user,item\na,y")
    with pytest.raises(InputError, match=r"In evaluate\.test: .*no column 'stars'"):
        split(source, evaluate=settings, **sections)
