import shutil
from pathlib import Path

import pytest

from recsys_spark.errors import ConfigError
from recsys_spark.publishing.status import describe_runs
from tests.helpers import write

LISTS = {"u": ["x"]}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_only_our_own_old_runs_go(shop, tmp_path):
    runs, export = Path(shop.store.root.shown, "runs"), {"json": {"path": str(tmp_path / "json")}}
    old = shop.publish(shop.run("of-0.1", LISTS))
    old.manifest.started = None
    old.save_manifest()
    shop.publish(shop.run("in-table", LISTS), table={"name": "once_exported"})
    shop.publish(shop.run("a", LISTS), **export)
    shutil.copytree(runs / "a", runs / "copy")
    for folder in (runs / "a", runs / "mine", tmp_path / "json/mine"):
        write(folder / "notes.txt", "mine")
    shop.run("working", LISTS)
    for name in ("failed-1", "failed-2", "failed-3"):
        shop.run(name, LISTS)

    with shop.store.lock("working").held():
        for name in "bc":
            shop.publish(shop.run(name, LISTS), **export)
        statuses = {run["run_id"]: run["status"] for run in describe_runs(shop.store)["runs"]}

    published = dict.fromkeys(["of-0.1", "in-table", "b", "c"], "published")
    others = {"working": "running", "failed-2": "interrupted", "failed-3": "interrupted"}
    assert statuses == published | others
    assert names_in(runs) == {*statuses, "a", "copy", "mine"}
    assert names_in(runs / "a") == {"notes.txt"}
    assert names_in(tmp_path / "json") == {"CURRENT", "b", "c", "mine"}


def test_rollback_never_returns_to_a_run_that_was_taken_back(shop):
    for name in "ab":
        shop.publish(shop.run(name, LISTS))
    shop.roll_back()
    shop.publish(shop.run("c", LISTS))
    assert [run.id for run in shop.roll_back()] == ["c", "a"]
    with pytest.raises(ConfigError, match="no run before a"):
        shop.roll_back()


def test_rollback_undoes_a_switch_that_was_interrupted(shop, tmp_path, monkeypatch):
    export = {"json": {"path": str(tmp_path / "json")}}
    shop.publish(shop.run("a", LISTS), **export)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shop.store, "make_live", lambda _: 1 / 0)
        shop.publish(shop.run("b", LISTS), **export)
    assert (tmp_path / "json/CURRENT").read_text() == "b"
    assert [run.id for run in shop.roll_back(**export)] == ["b", "a"]
    assert (tmp_path / "json/CURRENT").read_text() == "a"
