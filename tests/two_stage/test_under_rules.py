"""The ranker learns under the list's filters, and scores each candidate once."""

import json

import numpy as np
import pandas as pd
import pytest

from recsys_spark.ingest import cut_offs
from recsys_spark.two_stage import choice
from tests.helpers import invoke, read_table
from tests.two_stage import logs

pytestmark = pytest.mark.slow

LOG = logs.with_trends_and_sequences()
TO_TRAIN = ["ingest", "encode", "train"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(cut_offs, "_MOST_CUT_OFFS", 1)
    sections = {"ranker": {"name": "gbdt"}, "candidates": {"hot": {"name": "trending"}}}
    return logs.job_of(LOG, tmp_path / "log.parquet") | sections


def table(folder, name, **columns):
    pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return {"path": str(folder / f"{name}.csv")}


def test_under_a_cap_scores_are_in_order_and_are_those_of_explain(
    run_job, job, job_file, tmp_path, capsys
):
    items = np.arange(logs.ITEMS)
    genres = np.where(items % 25, -1, items)  # few items can fill the later places
    catalogue = table(tmp_path, "items", id=[f"i{item}" for item in items], genre=genres)
    job["catalogue"] = catalogue | {"item": "id", "categories": "genre"}
    job["recommend"] = {"k": 7, "max_per_category": {"count": 1}}

    lists = read_table(run_job(job), "recommendations")

    assert all(len(scores) == 7 and (np.diff(scores) <= 0).all() for scores in lists["scores"])
    ranks = []
    for row in lists.sort_values("user").head(3).itertuples():
        found = json.loads(
            invoke(capsys, "explain", job_file(job), row.user, row.items[-1], "--json")[1]
        )
        assert found["ranker"]["score"] == pytest.approx(row.scores[-1], abs=1e-4)
        ranks.append(found["ranker"]["ranks"])
    assert {} in ranks  # an item that only the cap asked for


def test_an_allow_list_of_recent_items_leaves_the_ranker_on(run_job, job, tmp_path):
    last_day = LOG[LOG["time"] >= "2026-03-28"]
    recent = last_day.assign(item="new" + last_day["item"].str[-1])
    job |= logs.job_of(pd.concat([LOG, recent]), tmp_path / "log.parquet")
    job["recommend"]["allow"] = table(tmp_path, "new", id=recent["item"].unique()) | {
        "column": "id"
    }

    assert run_job(job, stages=TO_TRAIN).manifest.ranked_by == "gbdt"


@pytest.mark.parametrize("rule", ["where", "availability"])
def test_examples_are_of_the_items_that_a_user_could_get(run_job, job, tmp_path, monkeypatch, rule):
    """At the cut-off, two thirds of the items qualify. Tonight, all of them meet `where`."""
    ids, kept = [f"i{item}" for item in range(logs.ITEMS)], np.arange(logs.ITEMS) % 3 > 0
    since = np.where(kept, "2026-03-01", "2026-03-29")
    job["catalogue"] = table(tmp_path, "items", id=ids, since=since, title=ids) | {"item": "id"}
    homes = table(tmp_path, "homes", user=LOG["user"].unique(), store="a")
    stock = table(tmp_path, "stock", item=ids, store=np.where(kept, "a", "b"))
    job["recommend"][rule] = {
        "where": "since <= '{next_day}'",
        "availability": {
            "users": homes | {"user": "user", "column": "store"},
            "items": stock | {"item": "item", "column": "store"},
        },
    }[rule]
    seen, choose = [], choice.choose
    monkeypatch.setattr(choice, "choose", lambda *given: seen.append(given[0]) or choose(*given))

    run_job(job, stages=TO_TRAIN)

    assert 150 < len(np.unique(seen[0].features["item's id"])) <= kept.sum()
