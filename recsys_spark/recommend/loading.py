"""Reads, through Spark, the tables that a run's lists are made with, and stores copies of them."""

import logging
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.ingest import coverage, id_tables
from recsys_spark.ingest.block_lists import block_table, read_block_lists, without_ids
from recsys_spark.ingest.catalogue import look_up_titles, read_titles
from recsys_spark.ingest.groups import read_friends, read_segments
from recsys_spark.ingest.id_tables import Side
from recsys_spark.ingest.source import today_in
from recsys_spark.recommend.list_tables import TableReader, read_list_tables
from recsys_spark.recommend.rules.base import BLOCKED, Condition, ListDays
from recsys_spark.recommend.rules.deny import DENIED
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs import served_tables
from recsys_spark.runs.datasets import GROUPS_TABLE
from recsys_spark.runs.days import serving_day
from recsys_spark.runs.store import Run
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import read_ids

log = logging.getLogger(__name__)


def load_side_tables(
    run: Run, data: Dataset, config: Config, live: Run | None = None
) -> SideTables:
    """Returns the main list's tables, with those of each carousel in `carousels`.

    A fold-in passes the `live` run and its dataset, and makes lists only for its events' users.
    """
    day, trained = run.manifest.date, (live or run).manifest
    assert day
    # A fold-in's date is that of its events, which may be later than the live run's serving day.
    days = ListDays(day, max(day, serving_day(trained, today_in(config.source))))
    with explaining_read_failures():
        shared, blocked_users = _read_shared_tables(run, config, live)
        tables = read_list_tables(
            TableReader(run, data, config, days, blocked_users, live=live),
            replace(shared, groups=data.groups),
        )
    return tables if live else tables.with_users_of_stores()


def _read_shared_tables(
    run: Run, config: Config, live: Run | None
) -> tuple[SideTables, DataFrame | None]:
    """Also returns any blocked users. The items that a `live` run denied stay denied."""
    spark, settings = run.folder.spark, config.recommend
    (run.folder / "extras").delete()
    lists_unrated = config.any_list_has("lists_unrated") or bool(config.catalogue)
    # Such lists can hold items that did not pass through this run's filters.
    unfiltered = (
        live or lists_unrated or any(s.lists for s in config.experiment.strategies().values())
    )
    names_users = config.any_list_has("friends", "segments", "audience", "availability")
    blocked = read_block_lists(spark, config) if unfiltered or names_users else {}

    def store(name: str, *parts: DataFrame | None) -> Table | None:
        """Stores the distinct union, so that every task and the exports see the same rows."""
        if not (given := [part for part in parts if part]):
            return None
        table = reduce(DataFrame.union, given).distinct()
        kept = without_ids(table, ["user", "friend"], blocked.get("user"))
        return run.save(f"extras/{name}", from_frame(kept))

    friends = read_friends(spark, settings.friends) if settings.friends else None
    segments = read_segments(spark, settings.segments) if settings.segments else None
    named = [table.select("user") for table in (friends, segments) if table]
    if settings.audience:
        named.append(read_ids(spark, settings.audience, "recommend.audience", "user"))
    items = store(
        BLOCKED,
        blocked["item"].toDF("id") if unfiltered and "item" in blocked else None,
        live.read(DENIED) if live and live.has(DENIED) else None,
    )
    shared = SideTables(
        audience=store("audience", *named),
        friends=store("friends", friends),
        segments=store("segments", segments),
        unrated=pairs_seen(run) if lists_unrated else None,
        blocked_users=from_frame(blocked["user"]) if "user" in blocked else None,
        conditions=(Condition(BLOCKED, items, keeps=False),) if items else (),
    )
    return shared, blocked.get("user")


def pairs_seen(run: Run) -> Table:
    """Returns seen (user, item) pairs, including all whose item the model does not know.

    Sampling can drop an item's only rating, so if any user was sampled, rated pairs are included.
    """
    unrated, ratings = (run.table(name, run.spark_engine) for name in ("unrated", "ratings"))
    sampled = run.manifest.counts.get("users_sampled")
    return unrated.union(ratings.select(*unrated.columns)) if sampled else unrated


def warn_of_unmatched_ids(side_tables: SideTables, data: Dataset) -> None:
    """Warns of each side table that shares no id with the ratings.

    A table whose ids are formatted differently would otherwise silently have no effect.
    """
    users, items = data.users.table, data.items.table
    if side_tables.new_items:
        items = IdMap.from_ids(side_tables.new_items.content.ids, data.engine).table
    tables = {
        "recommend.friends": (side_tables.friends, "friend", users),
        "recommend.segments": (side_tables.segments, "user", users),
        "recommend.boost": (side_tables.of_rules.get("boost"), "id", items),
    }
    for key, (table, column, known) in tables.items():
        ids = table.select(id=column) if table else None
        ids = data.with_lead_ids(ids, "id") if ids and known is items else ids
        if ids and ids.collect(1) and not ids.join(known, "id", "semi").collect(1):
            log.warning("No id in %s has a rating. Check that its ids are the source's.", key)


def listable_items(run: Run) -> DataFrame:
    """Returns the `id` of the rated items, and of any others that are in a list. Ids may repeat."""
    items = run.read("items").select("id")
    has_external = any("external" in each.tables for each in run.manifest.served_lists.values())
    has_others = run.has("extras/content") or run.has(GROUPS_TABLE)  # new items, or members
    if run.manifest.serving or has_external or has_others:
        for table in served_tables.run_tables(run.manifest):
            items = items.union(run.read(table).select(F.explode("items")))
    return items


def record_id_tables(run: Run, config: Config, side_tables: SideTables) -> None:
    """Records how the rules' tables match the source, and the catalogue's stored titles.

    Only ingest has the events of blocked users, so it has measured that table.
    """
    facts = {k: v for k, v in run.manifest.id_tables.items() if k == "filters.blocked_users"}
    if tables := side_tables.watched | block_table(run.folder.spark, config.filters, "item"):
        items = run.read("event_items" if run.has("event_items") else "items").select("id")
        items = items.union(run.read("titles").select("item")) if run.has("titles") else items
        known: dict[Side, DataFrame] = {"user": run.read("histories").select("user"), "item": items}
        facts |= id_tables.measure(tables, known)
    run.manifest.id_tables = facts


def store_titles(run: Run, config: Config) -> None:
    (run.folder / "titles").delete()
    if config.catalogue:
        with explaining_read_failures():
            run.write("titles", read_titles(run.folder.spark, config.catalogue))


def record_coverage(run: Run, config: Config, side_tables: SideTables) -> None:
    """Records how many rated items the catalogue has. It needs the stored titles."""
    counts = run.manifest.counts
    for name in (coverage.IN_CATALOGUE, coverage.WITH_CATEGORY):  # of an earlier attempt
        counts.pop(name, None)
    if config.catalogue:
        lists = side_tables, *side_tables.carousels.values()
        content = [
            to_frame(each.content) for each in lists if each.content and config.catalogue.categories
        ]
        table = content[0] if content else run.read("titles").withColumnRenamed("item", "id")
        counts |= coverage.measure(table, run.read("items"))
        coverage.warn_if_low(counts, counts["items"])


def stored_titles(run: Run, config: Config, items: list[str]) -> dict[str, str]:
    """Returns these items' titles. Only a run that stored none needs the catalogue, and Spark."""
    if not config.catalogue:
        return {}
    if not run.has("titles"):
        return look_up_titles(run.folder.spark, config.catalogue, items)
    return {row["item"]: row["title"] for row in run.rows_with("titles", "item", items)}
