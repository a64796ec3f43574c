"""Lists in Delta and Iceberg tables."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import functions as F

from recsys_spark.config.publishing import Export
from recsys_spark.engine.storage.local import to_path
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.destinations import destinations
from recsys_spark.publish.ownership import check_exports_are_own
from recsys_spark.publish.status import faults_in_serving
from recsys_spark.publish.switch import check_writable
from recsys_spark.tables.catalog import details
from tests.made_up_runs import Shop, lists
from tests.processes import wait_for

pytestmark = pytest.mark.cluster


def served(spark, table, version=""):
    return dict(spark.sql(f"SELECT user, items FROM {table} {version}").collect())


def commits(spark, kind, table):
    """The lists after each commit, oldest first."""
    if kind == "delta":
        versions = sorted(row.version for row in spark.sql(f"DESCRIBE HISTORY {table}").collect())
    else:
        history = spark.table(f"{table}.history").orderBy("made_current_at")
        versions = [row.snapshot_id for row in history.collect()]
    return [served(spark, table, f"VERSION AS OF {version}") for version in versions]


def faults(shop, **export):
    found = faults_in_serving(shop.store.live(), shop.store, Export.model_validate(export))
    return {name: fault for name, fault in found.items() if fault}


def test_each_night_and_a_rollback_are_one_commit(spark, shop, kind, database):
    name = f"{database}.lists"
    export = {"name": name} | ({"format": kind} if kind == "delta" else {})
    nights = {"a": lists("a"), "b": lists("b", 30), "c": lists("c", 10)}
    for run_id, night in nights.items():
        shop.publish(shop.run(run_id, night), table=export)
    shop.roll_back(table={"name": name})

    assert commits(spark, kind, name) == [*nights.values(), nights["b"]]
    assert faults(shop, table=export) == {}
    spark.sql(f"DELETE FROM {name} WHERE user = 'u1'")
    assert "has lost some" in faults(shop, table=export)["table"]


def test_a_delta_table_needs_no_catalog(spark, shop, tmp_path):
    folder = tmp_path / "the `lists`"
    for run_id in "ab":
        shop.publish(shop.run(run_id, lists(run_id)), table={"path": str(folder)})
    shop.roll_back(table={"path": str(folder)})
    table = spark.read.format("delta").load(str(folder))
    assert dict(table.select("user", "items").collect()) == lists("a")
    with pytest.raises(ConfigError, match="holds other files"):
        shop.publish(shop.run("c", lists("c")), table={"path": str(tmp_path)})


def test_columns_come_and_go(spark, shop, kind, database):
    export = {"name": f"{database}.lists", "format": kind}
    for run_id in "abc":
        run = shop.run(run_id, lists(run_id))
        if run_id == "b":
            rows = run.read("recommendations").withColumn("group", F.lit("new"))
            run.write("recommendations", rows)
        shop.publish(run, table=export)
        table = spark.table(export["name"])
        groups = {row.asDict().get("group") for row in table.collect()}
        assert groups == {"new" if run_id == "b" else None}
        assert served(spark, export["name"]) == lists(run_id)


def test_others_tables_are_refused_and_a_trial_leaves_no_trace(
    spark, shop, kind, database, tmp_path
):
    spark.sql(f"CREATE TABLE {database}.theirs USING {kind} AS SELECT 1 AS one")
    with pytest.raises(ConfigError, match="an export didn't create it"):
        shop.publish(shop.run("a", lists("a")), table={"name": f"{database}.theirs"})

    export = {"name": f"{database}.lists", "format": kind}
    targets = destinations(spark, Export(table=export))
    check_writable(shop.store, targets, every=True)
    assert [row.tableName for row in spark.sql(f"SHOW TABLES IN {database}").collect()] == [
        "theirs"
    ]
    shop.publish(shop.run("a", lists("a")), table=export)
    check_writable(shop.store, targets, every=True)
    check_exports_are_own(shop.store, targets)

    other = Shop(spark, tmp_path / "other")
    with pytest.raises(ConfigError, match=r"serves the lists of .*it's out"):
        check_exports_are_own(other.store, targets)
    other.publish(other.run("b", lists("b")), table=export)  # as with --take-over
    check_exports_are_own(other.store, targets)
    with pytest.raises(ConfigError, match=f"format is parquet, but .* of {kind}"):
        destinations(spark, Export(table=export | {"format": "parquet"}))


def test_a_failed_commit_comes_before_redis_switches(spark, shop, kind, database, start_redis):
    server, name = start_redis(), f"{database}.lists"
    export = {"table": {"name": name, "format": kind}, "redis": {"url": server.url}}
    shop.publish(shop.run("a", lists("a")), **export)
    if kind == "delta":
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('delta.appendOnly' = 'true')")
    else:
        file = to_path(details(spark, name)["Location"]) / "a file"
        file.touch()
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.data.path' = '{file}')")

    with pytest.raises(ConfigError, match="cannot write"):
        shop.publish(shop.run("b", lists("b")), **export)

    assert (server.client.get("recs:current"), shop.store.live_id()) == ("a", "a")
    assert served(spark, name) == lists("a")


def test_a_table_whose_files_are_lost_is_written_again(spark, shop, kind, database):
    export = {"name": f"{database}.lists", "format": kind}
    run = shop.publish(shop.run("a", lists("a")), table=export)
    folder = to_path(details(spark, export["name"])["Location"])
    for file in folder.rglob("*.parquet"):
        file.unlink()

    assert "has lost some" in faults(shop, table=export)["table"]
    check_exports_are_own(shop.store, destinations(spark, Export(table=export)))
    shop.publish(run, table=export)
    assert served(spark, export["name"]) == lists("a")


def test_a_stalled_write_does_not_replace_a_later_commit(spark, shop, kind, database, tmp_path):
    export = {"name": f"{database}.lists", "format": kind}
    shop.publish(shop.run("a", lists("a")), table=export)
    stalled, later = (shop.run(name, lists(name)) for name in "bc")
    began, go_on = tmp_path / "began", tmp_path / "go on"

    def stall(user):
        began.touch()
        while not go_on.exists():
            time.sleep(0.1)
        return user

    rows = stalled.read("recommendations").withColumn("user", F.udf(stall, useArrow=False)("user"))
    stalled.read = lambda _: rows
    target = destinations(spark, Export(table=export))["table"]
    with ThreadPoolExecutor() as pool:
        write = pool.submit(target.switch, stalled)
        try:
            wait_for(lambda: began.exists() or write.done())
            target.switch(later)
        finally:
            go_on.touch()
        with pytest.raises(ConfigError, match="cannot write"):
            write.result()

    assert served(spark, export["name"]) == lists("c")
