"""The filters and the bounds on one user reach buy-it-again and bought-together."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark.kernels import due
from tests.helpers import read_table
from tests.recommend.grocer import LAST_DAY, Grocer, lists_in

TO_LISTS = ["ingest", "encode", "train", "recommend"]


@pytest.fixture
def grocer(tmp_path):
    return Grocer(tmp_path)


def add(grocer, user, baskets, days_back=lambda number: 0):
    rows = [
        (
            user,
            item,
            LAST_DAY - pd.Timedelta(days=days_back(number)),
            f"{user}-{len(grocer.log)}-{number}",
        )
        for number, items in enumerate(baskets)
        for item in items
    ]
    grocer.log = pd.concat([grocer.log, pd.DataFrame(rows, columns=grocer.log.columns)])


def job_of(grocer, **recommend):
    recommend = {"only_seen": True, "k": 2000, "bought_together": 100} | recommend
    return {"source": grocer.job()["source"], "model": {"name": "popular"}, "recommend": recommend}


def partners_in(run):
    table = read_table(run, "bought_together")
    return {row.item: dict(zip(row.items, row.scores, strict=True)) for row in table.itertuples()}


def own_items_in(run):
    lists = lists_in(run, "main").items()
    return {user: dict(zip(row.items, row.scores, strict=True)) for user, row in lists if row.items}


@pytest.mark.slow
def test_what_the_filters_remove_changes_neither_kind_of_list(grocer, run_job):
    add(grocer, "early", [["i01", "i02", "i03"]])
    filters = {"max_events_per_user_per_day": 30, "min_items_per_user": 3, "min_users_per_item": 2}
    filters["blocked_items"] = grocer.table("blocked", [("banned",)], "id") | {"column": "id"}
    window = "source.window_days=50", "recommend.seen_days=90"
    add(grocer, "early", [["i04"]], lambda _: 60)
    clean = run_job(job_of(grocer) | {"filters": filters}, *window, stages=TO_LISTS)
    expected = partners_in(clean), own_items_in(clean)
    assert set(expected[1]["early"]) == {"i01", "i02", "i03", "i04"}

    burst = [["i00", item] for item in grocer.items[1:]]
    add(grocer, "bot", burst)
    add(grocer, "u1", burst, lambda _: 45)
    add(grocer, "early", burst, lambda _: 70)
    add(grocer, "few", [["i00", "i01", "rare", "banned"]])
    add(grocer, "u2", [["banned"]])
    run = run_job(job_of(grocer) | {"filters": filters}, *window, stages=TO_LISTS[:-1])
    # The filters that ingest applied hold, though this config has none.
    run = run_job(job_of(grocer), stages=["recommend"], run_id=run.id)

    assert partners_in(run) == expected[0]
    assert own_items_in(run) == expected[1]


@pytest.mark.slow
def test_without_filters_no_user_decides_the_lists_of_others(grocer, run_job):
    """One user repeats an item in small baskets, and another buys a great many items."""
    add(grocer, "bot", [["spam", item] for item in grocer.items[:40]] * 10, lambda n: n % 20)
    bulk = [*grocer.items, *(f"x{number}" for number in range(1000))]
    add(grocer, "trade", [[item, bulk[at - 1]] for at, item in enumerate(bulk)], lambda n: n % 40)
    add(grocer, "u1", [["banned"]])
    blocked = grocer.table("blocked", [("banned",)], "id") | {"column": "id"}

    run = run_job(job_of(grocer) | {"filters": {"blocked_items": blocked}}, stages=TO_LISTS)

    partners, rated = partners_in(run), set(read_table(run, "items")["id"])
    assert sum(next(iter(own), None) == "spam" for own in partners.values()) <= 1
    assert run.manifest.counts["users_sampled"] >= 1
    # Only the user in the trade joins neighbours in the catalogue, which are in different thirds.
    others = grocer.log[grocer.log["user"] != "trade"].groupby("basket")["item"].agg(set)
    steps = zip(grocer.items, grocer.items[1:], strict=False)
    theirs = [(a, b) for a, b in steps if not any({a, b} <= basket for basket in others)]
    assert len(theirs) > 20
    assert sum(b in partners[a] for a, b in theirs) <= 1
    assert set(own_items_in(run)["trade"]) == rated & set(bulk)


@pytest.mark.slow
def test_without_a_purchase_the_lists_are_empty(grocer, run_job):
    grocer.log = grocer.log.assign(action="view")
    job = job_of(grocer, exclude_seen=["buy"], bought_together=None)
    del job["source"]["action"]
    job["ratings"] = {"events": {"column": "action", "weights": {"view": 1, "buy": 5}}}

    assert own_items_in(run_job(job, stages=TO_LISTS)) == {}


def habits_with(*more):
    """Thirty users buy each of two items twice."""
    rows = [(user, item, day) for user in range(30) for item in (0, 1) for day in (80, 95)]
    bought = due.Purchases(*np.array([*rows, *more], np.int32).T)
    return due.ItemHabits.from_pairs(due.Pairs.from_purchases(bought, 100), 2)


def test_one_frequent_buyer_hardly_moves_the_habits_of_an_item():
    plain, swayed = habits_with(), habits_with(*((30, 1, day) for day in range(101)))

    for before, after in zip(plain, swayed, strict=True):
        np.testing.assert_allclose(after, before, atol=0.1)


def test_the_unfitted_model_goes_by_faded_counts():
    bought = due.Purchases(*np.array([(0, 0, 90), (0, 1, 90), (0, 1, 95), (0, 2, 10)], np.int32).T)

    scores = due.unfitted(3, 7).scores(due.Pairs.from_purchases(bought, 100))

    assert list(np.argsort(-scores)) == [1, 0, 2]
