import shutil
from pathlib import Path

import pytest

from recsys_spark import masking
from recsys_spark.errors import ConfigError
from recsys_spark.publish.status import describe_runs
from recsys_spark.runs.store import RunStore
from tests.helpers import write

LISTS = {"u": ["x"]}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_only_our_own_old_runs_go(shop, tmp_path):
    runs, export = Path(shop.store.root.shown, "runs"), {"json": {"path": str(tmp_path / "json")}}
    shop.publish(shop.run("in-table", LISTS), table={"name": "once_exported"})
    shop.publish(shop.run("a", LISTS), **export)
    shutil.copytree(runs / "a", runs / "copy")
    for folder in (runs / "a", runs / "mine", tmp_path / "json/mine"):
        write(folder / "notes.txt", "mine")
    shop.run("working", LISTS)
    shop.run("failed-0", LISTS)

    with shop.store.lock("working").held():
        shop.publish(shop.run("b", LISTS), **export)
        for name in ("failed-1", "failed-2", "failed-3"):
            shop.run(name, LISTS)
        shop.publish(shop.run("c", LISTS), **export)
        statuses = {run["run_id"]: run["status"] for run in describe_runs(shop.store)["runs"]}

    published = dict.fromkeys(["in-table", "b", "c"], "published")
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
    assert shop.roll_back() == ["c", "a"]
    with pytest.raises(ConfigError, match="no run before a"):
        shop.roll_back()


def test_rollback_undoes_a_switch_that_was_interrupted(shop, tmp_path, monkeypatch):
    export = {"json": {"path": str(tmp_path / "json")}}
    shop.publish(shop.run("a", LISTS), **export)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shop.store, "make_live", lambda _: 1 / 0)
        shop.publish(shop.run("b", LISTS), **export)
    assert (tmp_path / "json/CURRENT").read_text() == "b"
    assert shop.roll_back(**export) == ["b", "a"]
    assert (tmp_path / "json/CURRENT").read_text() == "a"


def test_no_rows_outlast_the_published_runs_that_are_kept(shop):
    root = Path(shop.store.root.shown)
    held = shop.run("held", LISTS)
    held.manifest.status = "held"
    held.save_manifest()
    study = RunStore(shop.session, str(root), "evaluations").begin("study")
    study.manifest.status = "evaluated"
    study.save_manifest()
    for name in ("ratings/part-0.parquet", "report.html"):
        write(root / "evaluations/study" / name, "")

    shop.publish(shop.run("a", LISTS))
    assert (names_in(root / "runs"), study.has("ratings")) == ({"held", "a"}, True)
    shop.publish(shop.run("b", LISTS))
    assert names_in(root / "runs") == {"a", "b"}
    assert names_in(root / "evaluations/study") == {"manifest.json", "report.html"}


def test_a_table_keeps_its_run_although_another_has_the_same_masked_name(spark, shop):
    for run_id, table in [("a", "first_table"), *((name, "second_table") for name in "bcd")]:
        masking.forget()
        masking.hide(table, "${TABLE}")
        shop.publish(shop.run(run_id, LISTS), table={"name": table})
    masking.forget()
    assert spark.table("first_table").first().run_id == "a"
    assert names_in(Path(shop.store.root.shown, "runs")) == {"a", "c", "d"}
