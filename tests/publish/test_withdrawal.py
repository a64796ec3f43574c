"""Nothing that is blocked or denied today goes live, or stays live after `withdraw`."""

import pandas as pd
import pytest

from recsys_spark.live import LiveModel
from recsys_spark.reader import recommendations
from recsys_spark.runs.store import RunStore
from tests.helpers import write
from tests.released_job import ITEMS


def without(lists, item, key=None):
    return {each: [x for x in items if x != item] for each, items in lists.items() if each != key}


def tables_that_name(job, user):
    files = job.out.rglob("*.parquet")
    cells = {file: pd.read_parquet(file).select_dtypes(object).map(str) for file in files}
    return {
        file.relative_to(job.out).parts[1] for file in cells if (cells[file] == user).any(axis=None)
    }


@pytest.mark.slow
def test_a_rollback_brings_back_nothing_that_is_denied_or_blocked_today(published):
    lists, similar = published.stored("first"), published.stored("first", "similar")
    item = recommendations(published.redis, "unknown")["items"][0]
    assert any(item in items for items in lists.values())
    write(published.folder / "denied.csv", f"id\ni0\n{item}\n")
    blocked = write(published.folder / "blocked.csv", "id\nu3\n")

    live = published.do("rollback", f"--set=filters.blocked_users={{path: {blocked}, column: id}}")

    assert published.served() == [without(lists, item, "u3"), without(similar, item)]
    assert item not in recommendations(published.redis, "unknown")["items"]
    assert live["date"] == "2026-03-15" and published.stored("first") == lists
    assert "no run before" in published.call("rollback")[2]


@pytest.mark.slow
def test_withdrawn_ids_leave_every_export_at_once_and_the_user_is_erased_in_time(published):
    lists, similar = published.stored("second"), published.stored("second", "similar")
    item = lists["u1"][0]

    copy = published.do("withdraw", "--item", item, "--user", "u3")["live"]

    assert published.served() == [without(lists, item, "u3"), without(similar, item, item)]
    assert item not in dict(LiveModel(published.out).recommend({"i9": 1}))
    assert published.do("show", "u1")["recommendations"][0]["item"] == lists["u1"][1]
    assert published.do("withdraw", "--item", item) == {"live": copy, "replaced": None}
    assert published.do("run", "--resume", "--date", "2026-03-16")["run_id"] == copy
    assert tables_that_name(published, "u3") == {"first", "second"}

    with (published.folder / "log.csv").open("a") as log:
        log.write("u3,i1,never\n")
    for _ in range(2):
        published.do("run", "--set", "output.keep_runs=2")
    served = published.served()[0]
    assert "u3" not in served and served == without(served, item)
    assert tables_that_name(published, "u3") == set()
    assert not any("u3" in published.redis.hkeys(key) for key in published.redis.keys("*:users:*"))
    assert not any("u3" in file.read_text() for file in published.folder.glob("csv/*/part-*"))

    assert published.call("withdraw", "--undo", "--user", "u4")[0] == 2
    published.do("withdraw", "--undo", "--user", "u3")
    assert "u3" not in (published.out / "withdrawn.json").read_text()


@pytest.mark.slow
def test_an_item_denied_after_the_lists_were_made_does_not_go_live(published):
    for stage in ("ingest", "encode", "train", "recommend"):
        published.do(stage, "--run-id", "third")
    lists = published.stored("third")
    write(published.folder / "denied.csv", f"id\ni0\n{lists['u1'][0]}\n")
    assert published.do("export", "--run-id", "third")["copy_of"] == "third"
    assert published.served()[0] == without(lists, lists["u1"][0])


@pytest.mark.slow
def test_a_deny_list_that_names_everything_stops_a_rollback(published):
    write(published.folder / "denied.csv", "\n".join(["id", *ITEMS]))
    status, _, errors = published.call("rollback")
    assert (status, "would lose 100% of its entries" in errors) == (3, True)
    assert published.served()[0] == published.stored("second")


@pytest.mark.slow
def test_an_interrupted_withdrawal_is_resumed_and_a_rollback_takes_every_copy(
    published, monkeypatch
):
    retry = "run", "--resume", "--run-id", "second"
    with monkeypatch.context() as patch:
        patch.setattr(RunStore, "make_live", lambda *_: 1 / 0)
        assert published.call("withdraw", "--user", "u3")[0] == 1
    assert published.do(*retry)["copy_of"] == "second"
    assert "u3" not in published.served()[0]

    assert published.do("rollback")["date"] == "2026-03-15"
    assert (published.call(*retry)[0], published.call("export", "--run-id", "second")[0]) == (3, 3)
    assert "no run before" in published.call("rollback")[2]
