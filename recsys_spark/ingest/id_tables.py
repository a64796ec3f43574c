"""Measures how well a table of ids matches the source's, so that the gate can judge it."""

import logging
from typing import Literal, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.runs.manifest import IdTableFacts

log = logging.getLogger(__name__)

Side = Literal["user", "item"]

_CHECKSUMS = 2**16  # there are so few values that a checksum cannot reveal an id


class IdTable(NamedTuple):
    side: Side
    ids: DataFrame  # id
    bans: bool  # whether its ids are those that must not be served


def measure(tables: dict[str, IdTable], known: dict[Side, DataFrame]) -> dict[str, IdTableFacts]:
    """Compares each table with `known`: one column of the source's ids, which may repeat."""
    found = {key: _facts(table, known[table.side].toDF("id")) for key, table in tables.items()}
    for key, facts in found.items():
        if facts.ids and not facts.matched:
            log.warning("No id in %s is known. Check that its ids are the source's.", key)
    return found


def _facts(table: IdTable, known: DataFrame) -> IdTableFacts:
    """Counts the matches. Ids that differ only in spelling form a group, which counts once."""
    listed = table.ids.withColumns({"group": _normalised(F.col("id")), "listed": F.lit(True)})
    known = known.withColumns({"group": _normalised(F.col("id")), "listed": F.lit(False)})
    both = listed.unionByName(known.join(listed, "group", "left_semi"))
    is_listed, is_known = F.max("listed").alias("listed"), (~F.min("listed")).alias("known")
    groups = (
        both.groupBy("group", "id")
        .agg(is_listed, is_known)
        .groupBy("group")
        .agg(
            F.max(F.col("listed") & F.col("known")).alias("matched"),
            F.max("known").alias("known"),
            F.sum(F.when(F.col("listed"), F.crc32(F.col("id").cast("binary")))).alias("checksum"),
        )
    )
    totals = groups.agg(
        F.count("*").alias("ids"),
        F.count_if("matched").alias("matched"),
        F.count_if(F.col("known") & ~F.col("matched")).alias("misspelt"),
        F.coalesce(F.sum(F.col("checksum") % _CHECKSUMS) % _CHECKSUMS, F.lit(0)).alias("checksum"),
    )
    return IdTableFacts(bans=table.bans, **totals.collect()[0].asDict())


def _normalised(ids: Column) -> Column:
    """Removes what exports often change: outer spaces, letter case, leading zeros, a final .0."""
    return F.regexp_replace(F.lower(F.trim(ids)), r"^0+(?=[^.])|\.0+$", "")
