"""Delta and Iceberg tables as the source and as other inputs."""

import json
from collections import Counter

import numpy as np
import pytest
import yaml

from recsys_spark.errors import InputError
from recsys_spark.ingest import source
from recsys_spark.pipeline import runner
from recsys_spark.tables.catalog import details
from tests.helpers import ingested, invoke, lists_of, read_table

pytestmark = pytest.mark.cluster

COLUMNS = {"user": "user", "item": "item", "time": "time"}
COUNTS = {"ratings": {"transform": "none"}}
POPULAR = COUNTS | {"model": {"name": "popular"}}
WAYS = {
    "path": lambda table: {"path": table.location},
    "name": lambda table: {"table": table.name},
    "sql": lambda table: {
        "sql": f"WITH events AS (SELECT e.* FROM {table.name} e) -- FROM {table.name}\n"
        f"SELECT * FROM events WHERE user IN (SELECT user FROM {table.name}) "
        f"AND item <> 'FROM {table.name}' AND time < date_add('{{date}}', 1)"
    },
}


class Events:
    """A table, and beside it in Python the (user, item) of each row that it should have."""

    def __init__(self, spark, kind, database):
        self.spark, self.kind, self.name, self.rows = spark, kind, f"{database}.events", []
        by_deletion_files = {
            "delta": "'delta.enableDeletionVectors' = 'true'",
            "iceberg": "'write.delete.mode' = 'merge-on-read'",
        }
        spark.sql(
            f"CREATE TABLE {self.name} (user string, item string, time timestamp) USING {kind} "
            f"TBLPROPERTIES ({by_deletion_files[kind]})"
        )
        self.location = details(spark, self.name)["Location"]
        for seed in range(2):
            pairs = np.random.default_rng(seed).integers(12, size=(40, 2))
            self.insert([(f"u{user}", f"i{item}") for user, item in pairs])

    def insert(self, pairs):
        values = ", ".join(f"('{u}', '{i}', timestamp '2026-03-15 12:00:00')" for u, i in pairs)
        self.spark.sql(f"INSERT INTO {self.name} VALUES {values}")
        self.rows += pairs

    def delete(self, user):
        self.spark.sql(f"DELETE FROM {self.name} WHERE user = '{user}'")
        self.rows = [row for row in self.rows if row[0] != user]

    def update(self, old, new):
        self.spark.sql(f"UPDATE {self.name} SET item = '{new}' WHERE item = '{old}'")
        self.rows = [(user, new if item == old else item) for user, item in self.rows]

    def compact(self):
        files = self._files()
        self.spark.sql(
            f"OPTIMIZE {self.name}"
            if self.kind == "delta"
            else f"CALL lake.system.rewrite_data_files(table => '{self.name}', "
            "options => map('rewrite-all', 'true'))"
        )
        assert self._files() < files

    def version(self):
        if self.kind == "delta":
            return str(
                self.spark.sql(f"DESCRIBE HISTORY {self.name}").groupBy().max("version").first()[0]
            )
        history = self.spark.table(f"{self.name}.history").orderBy("made_current_at")
        return str(history.tail(1)[0]["snapshot_id"])

    def _files(self):
        if self.kind == "delta":
            return len(self.spark.table(self.name).inputFiles())
        return self.spark.table(f"{self.name}.data_files").count()


@pytest.fixture
def events(spark, kind, database):
    return Events(spark, kind, database)


def ratings_of(run):
    return {(row.user, row.item): row.rating for row in read_table(run, "ratings").itertuples()}


def test_ratings_are_those_of_the_current_rows(spark, events):
    for change in (lambda: events.delete("u3"), lambda: events.update("i1", "i2"), events.compact):
        change()
        for way in WAYS.values():
            assert ingested(spark, way(events) | COLUMNS, **COUNTS)[0] == Counter(events.rows)


@pytest.mark.parametrize("way", WAYS)
def test_a_commit_during_the_run_changes_nothing(events, run_job, monkeypatch, way):
    """Each opening of the table is followed by a commit, before Spark has read a row."""
    expected, version, open_table = Counter(events.rows), events.version(), source.open_table

    def open_and_commit(*arguments):
        frame = open_table(*arguments)
        events.insert([("late", "i1"), ("u0", "late")])
        events.delete("u5")
        return frame

    monkeypatch.setattr(source, "open_table", open_and_commit)
    run = run_job(POPULAR | {"source": WAYS[way](events) | COLUMNS | {"window_days": 3}})

    assert ratings_of(run) == expected != Counter(events.rows)
    (snapshot,) = run.manifest.snapshots.values()
    assert (snapshot.format, snapshot.version, snapshot.stage) == (events.kind, version, "ingest")


def test_later_stages_keep_the_snapshot_but_publishing_heeds_today_s_list(
    spark, events, database, run_job, monkeypatch
):
    deny = f"{database}.deny"
    spark.sql(f"CREATE TABLE {deny} USING {events.kind} AS SELECT 'i1' AS id")
    recommend = {
        "deny": {"table": deny, "column": "id"},
        "audience": {"table": events.name, "column": "user"},
    }
    job = POPULAR | {"source": {"table": events.name} | COLUMNS, "recommend": recommend}
    users, store_item_lists = {user for user, _ in events.rows}, runner.store_item_lists
    run_job(job, stages=["ingest", "encode", "train"], run_id="a")
    events.insert([("late", "i1")])

    def deny_another(*arguments):
        spark.sql(f"INSERT INTO {deny} VALUES ('i2')")
        store_item_lists(*arguments)

    monkeypatch.setattr(runner, "store_item_lists", deny_another)
    run = run_job(job, stages=["recommend", "export"], run_id="a")

    assert set(lists_of(run)) == users
    assert not {"i1", "i2"} & {item for items in lists_of(run).values() for item in items}
    stages = {name: each.stage for name, each in run.manifest.snapshots.items()}
    assert stages == {events.name: "ingest", deny: "recommend"}


def test_a_version_that_the_query_names_and_a_hidden_table_are_left_alone(spark, events, database):
    expected, version = Counter(events.rows), events.version()
    events.delete("u3")
    travelled = {"sql": f"SELECT * FROM {events.name} VERSION AS OF {version}"}
    assert ingested(spark, travelled | COLUMNS, **COUNTS)[0] == expected

    spark.sql(f"USE {database}")
    try:
        hiding = {
            "sql": "WITH events AS (FROM events SELECT * WHERE user = 'u1') FROM events SELECT *"
        }
        found = ingested(spark, hiding | COLUMNS, **COUNTS)[0]
    finally:
        spark.sql("USE spark_catalog.default")
    assert found == Counter(row for row in events.rows if row[0] == "u1")


def test_an_empty_table_and_a_wrong_format_are_explained(spark, events, database):
    columns = "user string, item string, time timestamp"
    spark.sql(f"CREATE TABLE {database}.empty ({columns}) USING {events.kind}")
    for place in (
        {"table": f"{database}.empty"},
        {"path": events.location.replace("/events", "/empty")},
    ):
        with pytest.raises(InputError, match="no events"):
            ingested(spark, place | COLUMNS)
    with pytest.raises(InputError, match=f"is a table of {events.kind.title()}"):
        ingested(spark, {"path": events.location, "format": "parquet"} | COLUMNS)


@pytest.mark.parametrize("by_path", [True, False])
def test_init_and_check_take_such_a_table(events, capsys, tmp_path, monkeypatch, by_path):
    monkeypatch.chdir(tmp_path)
    status, _, errors = invoke(capsys, "init", events.location if by_path else events.name)
    assert status == 0, errors
    assert COLUMNS.items() <= yaml.safe_load((tmp_path / "job.yaml").read_text())["source"].items()
    assert json.loads(invoke(capsys, "check", "job.yaml", "--json")[1])["ok"]
