"""A table is read as it was first opened, whatever happens to it afterwards, or the run stops."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest

from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec
from recsys_spark.tables.opening import open_table
from recsys_spark.tables.snapshots import Snapshot, pinning
from tests.cluster.lake.test_reading import Events
from tests.helpers import setting

pytestmark = pytest.mark.cluster

only_delta = pytest.mark.parametrize("kind", ["delta"], indirect=True)
only_iceberg = pytest.mark.parametrize("kind", ["iceberg"], indirect=True)


@pytest.fixture
def events(spark, kind, database):
    return Events(spark, kind, database)


@pytest.fixture
def pins(spark):
    with pinning(spark, pinned := {}):
        yield pinned


def opened(spark, **place):
    return open_table(spark, InputTable(**place), "source", ColumnSpec({}, only_names=True))


def pairs(spark, columns=("user", "item"), **place):
    return Counter(map(tuple, opened(spark, **place).select(*columns).collect()))


def places(events):
    query = f"SELECT events.* FROM {events.name}"
    return {"path": events.location}, {"table": events.name}, {"sql": query}


@only_delta
def test_a_version_from_last_month_outlasts_a_commit(spark, events, pins):
    for file in Path(events.location.removeprefix("file:"), "_delta_log").glob("*.json"):
        os.utime(file, (time.time() - 30 * 86400 + int(file.stem),) * 2)
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    expected = Counter(events.rows)
    for place in places(events):
        opened(spark, **place)
    events.insert([("late", "i1")])
    for place in reversed(places(events)):
        assert pairs(spark, **place) == expected


def test_a_version_that_has_gone_stops_the_run(spark, events, pins):
    for place in places(events):
        opened(spark, **place)
    pins.update(dict.fromkeys(pins, Snapshot(events.kind, "99")))
    for place in reversed(places(events)):
        with pytest.raises(InputError, match=r"version 99.*without --resume"):
            pairs(spark, **place)


def test_spellings_share_a_pin_and_one_of_an_earlier_release_holds(spark, events, database, pins):
    expected, version = Counter(events.rows), events.version()
    opened(spark, table=events.name)
    events.insert([("late", "i1")])
    spelling = f"{database}.`events`"
    assert pairs(spark, table=spelling) == expected
    pins.clear()
    pins[spelling] = Snapshot(events.kind, version)
    assert pairs(spark, table=spelling) == expected


def test_tables_behind_views_are_pinned(spark, events, database, tmp_path, pins, caplog):
    home = f"{tmp_path.name}_views"
    spark.sql(f"CREATE DATABASE {home}")
    spark.sql(f"USE {database}")
    spark.sql(f"CREATE VIEW spark_catalog.{home}.everything AS SELECT * FROM events")
    spark.sql("USE spark_catalog.default")
    with (
        setting(spark, "spark.sql.session.timeZone", "Asia/Tokyo"),
        setting(spark, "spark.sql.ansi.enabled", "false"),
    ):
        spark.sql(
            f"CREATE VIEW {home}.local (user, item, hour, number) AS "
            f"SELECT user, item AS i, hour(time) h, int(item) n FROM {home}.everything -- a comment"
        )
    spark.sql(f"ALTER TABLE {events.name} ADD COLUMN (price int)")
    columns = "user", "item", "hour", "number"
    expected = Counter(map(tuple, spark.table(f"{home}.local").collect()))
    ways = [
        {"table": f"{home}.local"},
        {"sql": f"SELECT {home}.local.* FROM {home}.local WHERE {home}.local.user <> local.item"},
        {"sql": f"SELECT v.* FROM {home}.local v"},
    ]
    early = opened(spark, **ways[0])
    spark.sql(f"DELETE FROM {events.name} WHERE user = 'u3'")

    assert early.count() == expected.total()
    for place in ways:
        assert pairs(spark, columns, **place) == expected
    assert list(pins) == [events.name] and "cannot be pinned" not in caplog.text
    assert spark.catalog.currentDatabase() == "default"
    assert not [each for each in spark.catalog.listTables() if each.isTemporary]


def test_a_view_that_its_text_cannot_replace_is_read_with_a_warning(
    spark, events, tmp_path, pins, caplog
):
    view = f"{tmp_path.name}_view"
    with setting(spark, "spark.sql.parser.escapedStringLiterals", "true"):
        spark.sql(rf"CREATE VIEW {view} AS SELECT * FROM {events.name} WHERE item RLIKE 'i\d'")
    assert pairs(spark, table=view) == Counter(events.rows)
    assert not pins and f"view {view} cannot be pinned" in caplog.text


@only_iceberg
def test_the_columns_are_those_of_the_first_opening(spark, events, pins):
    def alter(*changes):
        for change in changes:
            spark.sql(f"ALTER TABLE {events.name} {change}")

    alter("ADD COLUMNS (n int, basket array<struct<a: int>>, tags map<string, struct<a: int>>)")
    nested = "array(named_struct('a', 1), null), map('k', named_struct('a', 2))"
    spark.sql(f"INSERT INTO {events.name} VALUES ('u', 'i', now(), 3, {nested})")
    alter(
        "RENAME COLUMN user TO shopper",
        "RENAME COLUMN item TO user",
        "RENAME COLUMN basket.element.a TO b",
        "ADD COLUMN tags.value.c string",
        "ALTER COLUMN n TYPE bigint",
        "DROP COLUMN time",
        "ADD COLUMN time timestamp",
    )
    current = spark.table(events.name)
    columns = ["shopper", "user", "n", "time", "tags"]
    expected = current.selectExpr(*columns, "explode_outer(basket.b) AS `basket.b`").collect()
    for old, new in (("shopper", "later"), ("user", "shopper"), ("n", "m")):
        for place in places(events):
            wanted = ColumnSpec({"item": "basket.b"}, only_names=True)
            found = open_table(spark, InputTable(**place), "source", wanted).where("shopper > ''")
            rows = found.select(*columns, "`basket.b`").collect()
            assert sorted(map(str, rows)) == sorted(map(str, expected))
        alter(f"RENAME COLUMN {old} TO {new}")


def audit(spark, events):
    """Gives the table a branch with one more row, and returns the branch's name and rows."""
    branch = f"{events.name}.branch_audit"
    spark.sql(f"ALTER TABLE {events.name} SET TBLPROPERTIES ('write.wap.enabled' = 'true')")
    spark.sql(f"ALTER TABLE {events.name} CREATE BRANCH audit")
    spark.sql(f"INSERT INTO {branch} VALUES ('audited', 'i1', now())")
    return branch, Counter([*events.rows, ("audited", "i1")])


@only_iceberg
def test_a_named_branch_is_pinned(spark, events, pins):
    branch, expected = audit(spark, events)
    with setting(spark, "spark.wap.branch", "absent"):
        assert pairs(spark, table=events.name) == Counter(events.rows)
    for _ in range(2):
        for place in ({"table": branch}, {"sql": f"SELECT branch_audit.* FROM {branch}"}):
            assert pairs(spark, **place) == expected
        spark.sql(f"INSERT INTO {branch} VALUES ('late', 'i1', now())")


@only_iceberg
def test_the_session_s_branch_is_read_and_must_not_move(spark, events):
    _, expected = audit(spark, events)
    with setting(spark, "spark.wap.branch", "audit"):
        with pinning(spark, pins := {}):
            for place in places(events):
                assert pairs(spark, **place) == expected
        with pytest.raises(InputError, match="changed during the run"), pinning(spark, pins):
            opened(spark, table=events.name)
            events.insert([("late", "i1")])
        with pinning(spark, pins), pytest.raises(InputError, match="changed during the run"):
            opened(spark, path=events.location)


@only_iceberg
def test_tags_and_metadata_tables_are_read_as_written(spark, events, pins):
    expected = Counter(events.rows)
    spark.sql(f"ALTER TABLE {events.name} CREATE TAG first")
    events.insert([("late", "i1")])
    assert pairs(spark, table=f"{events.name}.tag_first") == expected
    assert opened(spark, table=f"{events.name}.snapshots").count() == 3
    assert not pins
