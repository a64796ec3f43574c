"""The ingest, encode and recommend stages, each from a run's folder and back into it."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Literal

from pyspark.sql import DataFrame

from recsys_spark.config import schema
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import day_number
from recsys_spark.dataset.id_maps import IdMap
from recsys_spark.dataset.regrouping import group_pairs
from recsys_spark.dataset.stage import Encoded, encode
from recsys_spark.dataset.statuses import USED
from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.ingest import coverage, id_tables
from recsys_spark.ingest.block_lists import block_table
from recsys_spark.ingest.catalogue import read_titles, titles_of
from recsys_spark.ingest.event_log import EventLog
from recsys_spark.ingest.id_tables import Side
from recsys_spark.ingest.source import today_in
from recsys_spark.ingest.stage import rate
from recsys_spark.kernels import bounds
from recsys_spark.models.base import Model
from recsys_spark.recommend.list_tables import TableReader, read_list_tables
from recsys_spark.recommend.published import as_published
from recsys_spark.recommend.rules.base import ListDays
from recsys_spark.recommend.side_tables import SideTables, read_shared_tables
from recsys_spark.recommend.stage import recommend
from recsys_spark.runs.days import recent_days, serving_day
from recsys_spark.runs.store import Run
from recsys_spark.stages import behaviours, impressions
from recsys_spark.stages.weights import learned_weights
from recsys_spark.tables.failures import explaining_read_failures


def record_log(run: Run, log: EventLog) -> None:
    """Puts the log's date and row counts in the manifest, and stores its rejected rows."""
    manifest = run.manifest
    manifest.date = log.window.end
    manifest.counts, manifest.rejected = log.row_counts.counts(), log.row_counts.rejected
    manifest.days = recent_days(log.row_counts.days, log.window.end)
    run.write("rejected", log.rejected())


def store_ratings(
    run: Run,
    log: EventLog,
    config: schema.Config,
    keep_events: bool = False,
) -> UserBlocks:
    """Returns the stored pairs as cached blocks too, which the caller must close."""
    run.manifest.behaviours = behaviours.facts_of(log.behaviours, log.behaviours)
    learn = partial(learned_weights, run.manifest, config, log.row_counts.statuses[USED])
    rated = rate(
        log, config, run.write, keep_events, learn if config.ratings.learn_weights else None
    )
    run.manifest.behaviours = behaviours.facts_of(log.behaviours, rated.behaviours)
    run.manifest.counts |= rated.counts
    run.manifest.neutral_rating = rated.neutral
    return rated.pairs


def store_encoded(
    run: Run, config: schema.Config, pairs: UserBlocks | None = None, keep_days: bool = False
) -> None:
    """Encodes and closes the blocks from `store_ratings`, or else regroups the stored tables."""
    neutral, counts = run.manifest.neutral_rating, run.manifest.counts
    with closing(pairs or group_pairs(run.read("ratings"), run.read("unrated"))) as grouped:
        with_days = (keep_days or config.keeps_days) and "day" in grouped.columns
        kind: Literal["stars", "sums"] = "stars" if config.ratings.column else "sums"
        data = encode(grouped, neutral, run.write, _last_day(run), with_days, kind)
    assert data.bounded
    (run.folder / bounds.FILE).write_text(data.bounded.bounds.text())
    counts |= {
        "users": data.users.size,
        "items": data.items.size,
        "ratings_capped": data.bounded.capped_ratings,
        "users_sampled": data.bounded.sampled_users,
        "ratings_sampled_out": counts["ratings"] - data.bounded.kept_ratings,
    }
    impressions.check_ids(run, data)
    impressions.store_shown(run, run)


def stored_bounds(run: Run) -> bounds.Bounds:
    """Reads the run's limits on outlying ratings. Runs of release 0.2 have none."""
    file = run.folder / bounds.FILE
    return bounds.Bounds.parse(file.read_text()) if file.exists() else bounds.UNBOUNDED


def encoded(run: Run) -> Encoded:
    """Opens the tables that `store_encoded` wrote."""
    counts, tracked = run.manifest.counts, behaviours.of_run(run.manifest)
    return Encoded(
        users=IdMap(run.read("users"), counts["users"]),
        items=IdMap(run.read("items"), counts["items"]),
        histories=run.read("histories"),
        item_stats=run.read("item_stats"),
        neutral=run.manifest.neutral_rating,
        last_day=_last_day(run),
        behaviours=tracked.names if tracked else (),
        target=tracked.target if tracked else 0,
        shown=run.read(impressions.SHOWN) if run.manifest.impressions else None,
    )


def _last_day(run: Run) -> int:
    assert run.manifest.date
    return day_number(run.manifest.date)


def budget(run: Run) -> Budget:
    return Budget.of(run.folder.spark.sparkContext)


def side_tables(run: Run, config: schema.Config, live: Run | None = None) -> SideTables:
    """A fold-in passes the `live` run, whose items it lists for the users in its events alone."""
    trained, day = live or run, run.manifest.date
    assert day
    # A fold-in's date is that of its events, which may be later than the live run's serving day.
    days = ListDays(day, max(day, serving_day(trained.manifest, today_in(config.source))))
    with explaining_read_failures():
        shared = read_shared_tables(run, config, live)
        reader = TableReader(run, encoded(trained), config, days, shared.blocked_users, live=live)
        tables = read_list_tables(reader, shared, behaviours.of_run(trained.manifest))
    return tables if live else tables.with_users_of_stores()


def record_id_tables(run: Run, config: schema.Config, side_tables: SideTables) -> None:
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


def store_titles(run: Run, config: schema.Config) -> None:
    (run.folder / "titles").delete()
    if config.catalogue:
        with explaining_read_failures():
            run.write("titles", read_titles(run.folder.spark, config.catalogue))


def record_coverage(run: Run, config: schema.Config, side_tables: SideTables) -> None:
    """Records how many rated items the catalogue has. It needs the stored titles."""
    counts = run.manifest.counts
    for name in (coverage.IN_CATALOGUE, coverage.WITH_CATEGORY):  # of an earlier attempt
        counts.pop(name, None)
    if config.catalogue:
        lists = side_tables, *side_tables.carousels.values()
        content = [each.content for each in lists if each.content and config.catalogue.categories]
        table = content[0] if content else run.read("titles").withColumnRenamed("item", "id")
        counts |= coverage.measure(table, run.read("items"))
        coverage.warn_if_low(counts, counts["items"])


def titles(run: Run, config: schema.Config, items: list[str]) -> dict[str, str]:
    """Returns these items' titles. Only a run that stored none needs the catalogue, and Spark."""
    if not config.catalogue:
        return {}
    if not run.has("titles"):
        return titles_of(run.folder.spark, config.catalogue, items)
    return {row["item"]: row["title"] for row in run.rows_with("titles", "item", items)}


def store_lists(
    run: Run,
    name: str,
    data: Encoded,
    model: Model,
    config: schema.Recommend,
    side_tables: SideTables,
) -> dict[str, int]:
    """Stores one model's lists as the table `name`, and returns their counts."""
    with recommend(data, model, config, budget(run), side_tables) as lists:
        return store_published(run, name, lists, model, "user", (), config.counted_sources)


def store_published(
    run: Run,
    name: str,
    lists: Batches,
    model: Model,
    key: str,
    labels: Sequence[str] = (),
    counted: Sequence[str] = (),
) -> dict[str, int]:
    """Stores lists in the form that `as_published` gives them, and returns their counts."""
    assert run.manifest.date
    stamped, counts = as_published(
        lists, model.summary["name"], run.manifest.date, run.id, key, labels, counted
    )
    run.write(name, stamped)
    return {name: count.value for name, count in counts.items()}
