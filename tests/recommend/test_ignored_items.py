"""No rule brings back an item that a user has been shown many times in vain."""

import pytest

from tests.helpers import invoke
from tests.recommend.grocer import Grocer, lists_in
from tests.recommend.test_business_rules import MODELS

STAGES = ["ingest", "encode", "train", "recommend"]


@pytest.mark.slow
def test_a_cap_and_inserted_items_leave_ignored_ones_out(run_job, job_file, capsys, tmp_path):
    grocer = Grocer(tmp_path)
    grocer.log = grocer.log[grocer.log["item"] < "i80"]  # so that ten items have no rating
    ignored = set(grocer.items[::3])
    rows = [(user, item, "2026-03-16", 60, 0) for user in grocer.users for item in ignored]
    log = grocer.table("shown", rows, "user", "item", "time", "n", "clicks")
    lists = {
        "capped": {"max_per_category": {"count": 2}},
        "fresh": {"fresh": {"hours": 500}},
        "new": {"new_items_share": 0.3},
        "explored": {"explore": {"share": 0.3}},
        "promoted": {"boost": grocer.table("on", zip(grocer.items[:20]), "id") | {"column": "id"}},
    }
    job = grocer.job() | MODELS["als"] | {"recommend": {"k": 8}, "lists": lists}
    job["impressions"] = {"log": log, "impressions": "n"}

    run = run_job(job, stages=STAGES)

    made = {name: lists_in(run, name).values() for name in lists}
    assert {name: {i for row in made[name] for i in row.items} & ignored for name in lists} == {
        name: set() for name in lists
    }
    sources = {source for rows in made.values() for row in rows for source in row.sources}
    assert sources >= {"fresh", "new", "explore", "promoted"}
    unseen = min(ignored - grocer.own["u1"])
    said = invoke(capsys, "explain", job_file(job), "u1", unseen, "--run-id", run.id)[1]
    assert "it is discounted, after 60 impressions without a click" in said
