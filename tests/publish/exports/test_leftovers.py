"""An export stops serving when a run goes live that lacks its table of lists."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from recsys_spark.engine.storage.local import LocalFileSystem
from recsys_spark.errors import ConfigError
from recsys_spark.publish import switch
from recsys_spark.runs import served_tables
from tests.helpers import write
from tests.made_up_runs import Shop

LISTS = {"u": ["x"]}


@pytest.fixture
def export(tmp_path):
    return {"json": {"path": str(tmp_path / "json")}}


def pointers(folder):
    """The run that each CURRENT in or below the folder names."""
    files = folder.rglob("CURRENT")
    return {str(file.parent.relative_to(folder)): file.read_text() for file in files}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


@contextmanager
def as_release_0_3():
    """That release retired no export."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(switch, "_retire_leftovers", lambda *_: None, raising=False)
        yield


def test_a_rollback_retires_the_files_that_the_bad_night_added(
    shop, no_spark, export, tmp_path, caplog
):
    export["csv"] = {"path": str(tmp_path / "csv")}
    shop.publish(shop.run("a", LISTS, ["kept"]), **export)
    shop.publish(shop.run("b", LISTS, ["kept", "again"], similar=True), **export)

    without_spark = Shop(no_spark, shop.store.root.shown)
    without_spark.roll_back(**export)

    for kind in export:
        assert pointers(tmp_path / kind) == {".": "a", "lists/kept": "a"}
    assert without_spark.faults(**export) == {}
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


def test_only_a_kind_of_export_that_the_config_lacks_is_warned_of_or_refused(shop, export, caplog):
    for name in "ab":
        shop.publish(shop.run(name, LISTS, ["again"]), **export, csv={})
    with pytest.raises(ConfigError, match="This config has no csv export,"):
        shop.withdraw(**export)
    shop.roll_back(**export)
    assert "Run b has a csv export, which this config lacks." in caplog.text


def test_a_removed_carousel_comes_back_with_its_run_and_is_pruned_with_it(shop, export, tmp_path):
    again = tmp_path / "json/lists/again"
    shop.publish(shop.run("a", LISTS, ["again"]), **export)
    shop.publish(shop.run("b", LISTS), **export)
    assert names_in(again) == {"a"}
    shop.roll_back(**export)
    assert (pointers(again), shop.faults(**export)) == ({".": "a"}, {})
    for name in "cd":
        shop.publish(shop.run(name, LISTS), **export)
    assert names_in(again) == set()


def test_status_and_withdraw_find_what_outlasted_its_run(shop, no_spark, export, tmp_path):
    with as_release_0_3():
        shop.publish(shop.run("a", LISTS, ["again"], similar=True), **export)
        for name in "bc":
            shop.publish(shop.run(name, LISTS), **export)
    assert not shop.store.has("a")

    faults = Shop(no_spark, shop.store.root.shown).faults(**export)
    assert set(faults) == {"again_json", "similar_json"}
    assert "still serves run a" in faults["again_json"] and "--run-id c" in faults["again_json"]
    with shop.store.publishing_lock().held():  # another run may be going live
        assert shop.faults(**export) == {}

    shop.withdraw(**export)
    assert (pointers(tmp_path / "json"), shop.faults(**export)) == ({".": "c"}, {})
    shop.publish(shop.store.open("c"), **export)
    assert not list(tmp_path.glob("json/**/a"))


def test_a_rollback_that_is_killed_while_it_retires_can_be_repeated(
    shop, export, tmp_path, monkeypatch
):
    for name in "ab":
        shop.publish(shop.run(name, LISTS), **export)
    shop.publish(shop.run("c", LISTS, ["again"], similar=True), **export)
    delete = LocalFileSystem.delete

    def killed_at_similar(system, uri):
        return 1 / 0 if uri.endswith("similar/CURRENT") else delete(system, uri)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LocalFileSystem, "delete", killed_at_similar)
        shop.roll_back(**export)
    assert pointers(tmp_path / "json") == {".": "b", "similar": "c"}
    assert shop.roll_back(**export) == ["c", "b"]
    assert pointers(tmp_path / "json") == {".": "b"}


def test_a_refusal_stops_no_night_but_fails_a_withdrawal(shop, export, monkeypatch, caplog):
    shop.publish(shop.run("a", LISTS, ["again"], similar=True), **export)
    delete = LocalFileSystem.delete

    def without_the_right(system, uri):
        return None if uri.endswith("again/CURRENT") else delete(system, uri)

    monkeypatch.setattr(LocalFileSystem, "delete", without_the_right)
    shop.publish(shop.run("b", LISTS), **export)
    assert (shop.store.live_id(), set(shop.faults(**export))) == ("b", {"again_json"})
    assert "Cannot delete" in caplog.text
    with pytest.raises(ConfigError, match="again_json export could not be retired"):
        shop.withdraw(**export)


def test_other_files_below_the_path_are_left_alone(shop, export, tmp_path, monkeypatch):
    root, other = tmp_path / "json", Shop(shop.session, tmp_path / "other")
    other.publish(other.run("theirs", LISTS, ["theirs"]), **export)
    write(root / "lists/mine/CURRENT", "mine")
    (root / "link").symlink_to(root / "lists")
    (root / "private").mkdir()
    entries = LocalFileSystem.entries

    def denying(system, uri):
        if uri.endswith("/private"):
            raise PermissionError(uri)
        return entries(system, uri)

    monkeypatch.setattr(LocalFileSystem, "entries", denying)
    export["csv"] = {"path": str(root / "csv")}
    shop.publish(shop.run("a", LISTS, ["kept"], similar=True), **export)
    for name in "bc":
        shop.publish(shop.run(name, LISTS, ["kept"]), **export)

    ours = dict.fromkeys([".", "lists/kept", "csv", "csv/lists/kept"], "c")
    assert pointers(root) == ours | {"lists/theirs": "theirs", "lists/mine": "mine"}
    assert names_in(root / "lists/theirs") == {"CURRENT", "theirs"}
    assert shop.faults(**export) == {}


def tables(spark, database):
    rows = spark.sql(f"show tables in {database}").collect()
    return {row.tableName for row in rows if not row.isTemporary}


@pytest.fixture
def database(spark):
    spark.sql("create database leftovers")
    yield "leftovers"
    spark.sql("drop database leftovers cascade")


@pytest.mark.slow
def test_tables_of_any_name_are_retired(spark, shop, database, export, tmp_path, monkeypatch):
    export["table"] = {"name": f"{database}.Recs"}
    own, further = served_tables.run_tables, ["by_store/toys", "trends"]
    monkeypatch.setattr(
        served_tables, "run_tables", lambda run: own(run) + further * (run.run_id == "b")
    )
    shop.publish(shop.run("a", LISTS), **export)
    bad = shop.run("b", LISTS, ["again"])
    for table in further:
        shutil.copytree(Path(bad.folder.shown, "recommendations"), Path(bad.folder.shown, table))
    shop.publish(bad, **export)
    assert len(tables(spark, database)) == len(pointers(tmp_path / "json")) == 4

    shop.roll_back(**export)

    assert (tables(spark, database), pointers(tmp_path / "json")) == ({"recs"}, {".": "a"})
    assert bad.read("lists/again").count() == 1
    assert [file.read_text() for file in Path(shop.store.root.shown).glob("_tables/*")] == ["a"]


@pytest.mark.slow
def test_only_this_output_s_own_tables_are_dropped(spark, shop, database, tmp_path):
    export, other = {"table": {"name": f"{database}.recs"}}, Shop(spark, tmp_path / "other")
    other.publish(other.run("theirs", LISTS, ["theirs"]), **export)
    shop.publish(shop.run("a", LISTS, similar=True), table={"name": f"{database}.recs_old"})
    shop.publish(shop.run("b", LISTS, ["again", "mine"]), **export)
    spark.sql(f"alter table {database}.recs_mine unset tblproperties ('recsys_spark.export')")
    with as_release_0_3():
        shop.publish(shop.run("c", LISTS), **export)
    assert set(shop.faults(**export)) == {"again_table"}

    shop.publish(shop.store.open("c"), **export)

    kept = {"recs", "recs_theirs", "recs_old", "recs_old_similar", "recs_mine"}
    assert (tables(spark, database), shop.faults(**export)) == (kept, {})
