"""Reads the users and items that are blocked by the config's filters or by `withdraw`."""

from functools import reduce

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.inputs import Filters
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.lazy import Session, started
from recsys_spark.engine.storage.location import Location
from recsys_spark.ingest.id_tables import IdTable, Side
from recsys_spark.runs.withdrawn import Withdrawn
from recsys_spark.tables.columns import quoted
from recsys_spark.tables.id_lists import read_ids


def read_block_lists(session: Session, config: Config) -> dict[str, DataFrame]:
    """Returns the blocked ids under "user" and "item". A side with no block list is left out."""
    filters, withdrawn = config.filters, Withdrawn.read(Location(session, config.output.path))
    sides = {
        "user": (filters.blocked_users, withdrawn.users),
        "item": (filters.blocked_items, withdrawn.items),
    }
    found = {}
    for side, (table, ids) in sides.items():
        if not (table or ids):
            continue
        spark = started(session)
        parts = [read_ids(spark, table, f"filters.blocked_{side}s", side)] if table else []
        if ids:
            parts.append(spark.createDataFrame([(each,) for each in ids], f"{side} string"))
        found[side] = reduce(lambda a, b: a.union(b).distinct(), parts)
    return found


def block_table(spark: SparkSession, filters: Filters, side: Side) -> dict[str, IdTable]:
    """Returns the config's own block list of that side by its key, without the withdrawn ids."""
    key, table = f"filters.blocked_{side}s", getattr(filters, f"blocked_{side}s")
    return {key: IdTable(side, read_ids(spark, table, key, "id"), bans=True)} if table else {}


def without_ids(table: DataFrame, columns: list[str], ids: DataFrame | None) -> DataFrame:
    """Drops the rows that have one of `ids` in any of `columns`. Absent columns are skipped."""
    for name in columns:
        if ids and name in table.columns:
            kept = table.join(ids.toDF(name), [name], "left_anti")
            table = kept.select(*map(quoted, table.columns))
    return table
