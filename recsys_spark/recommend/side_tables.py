"""The tables beside the ratings that shape lists. Each is None unless it is configured."""

import logging
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.ingest.groups import read_friends, read_segments
from recsys_spark.io.tables.id_lists import read_ids
from recsys_spark.runs.store import Run

log = logging.getLogger(__name__)

_MOST_TOUCHED = 3


@dataclass(frozen=True)
class SideTables:
    allowed: DataFrame | None = None  # id
    denied: DataFrame | None = None  # id
    audience: DataFrame | None = None  # user: all who are named anywhere, and not blocked
    friends: DataFrame | None = None  # user, friend
    segments: DataFrame | None = None  # user, segment
    content: DataFrame | None = None  # id, categories, keywords
    touched: DataFrame | None = None  # user, touched: their latest categories
    unrated: DataFrame | None = None  # user, item: at least the pairs that training left out

    def eligible(self, items: DataFrame) -> DataFrame:
        """Of a table with `id`."""
        if self.allowed:
            items = items.join(self.allowed, "id", "left_semi")
        return items.join(self.denied, "id", "left_anti") if self.denied else items


def read_side_tables(run: Run, config: Config, unfiltered: bool = False) -> SideTables:
    """`unfiltered` says that lists can hold items that this run's filters never saw."""
    spark, settings, tables = run.folder.spark, config.recommend, _Tables(run, config)
    outside = any(strategy.lists for strategy in config.experiment.strategies().values())
    unfiltered = unfiltered or outside or bool(settings.new_items_share)
    names_users = settings.friends or settings.segments or settings.audience
    blocked = read_block_lists(spark, config) if unfiltered or names_users else {}

    friends = read_friends(spark, settings.friends) if settings.friends else None
    segments = read_segments(spark, settings.segments) if settings.segments else None
    named = [table.select("user") for table in (friends, segments) if table]
    users = blocked.get("user")
    audience = tables.store("audience", tables.ids("recommend.audience", "user"), *named, but=users)
    friends = tables.store("friends", friends, but=users)
    segments = tables.store("segments", segments, but=users)
    content = None
    if config.catalogue and (settings.fresh or settings.new_items_share):
        content = tables.store("content", read_content(spark, config.catalogue))
    blocked_items = blocked["item"].toDF("id") if unfiltered and "item" in blocked else None
    return SideTables(
        allowed=tables.store("allowed", tables.ids("recommend.allow", "id")),
        denied=tables.store("denied", tables.ids("recommend.deny", "id"), blocked_items),
        audience=audience,
        friends=friends,
        segments=segments,
        content=content,
        touched=_touched(run, content, settings.fresh.hours)
        if content and settings.fresh
        else None,
        unrated=_pairs_seen(run) if settings.new_items_share else None,
    )


def _pairs_seen(run: Run) -> DataFrame:
    """An item that only a sampled user rated may be unknown to the model, and yet seen."""
    unrated = run.read("unrated")
    sampled = run.manifest.counts.get("users_sampled")
    return unrated.union(run.read("ratings").select("user", "item")) if sampled else unrated


class _Tables:
    """Each is stored under `extras/`, so that every task, and the exports, see the same rows."""

    def __init__(self, run: Run, config: Config) -> None:
        self._run, self._lists = run, config.id_lists()
        (run.folder / "extras").delete()

    def ids(self, key: str, name: str) -> DataFrame | None:
        spark = self._run.folder.spark
        return read_ids(spark, self._lists[key], key, name) if key in self._lists else None

    def store(self, name: str, *parts: Any, but: DataFrame | None = None) -> DataFrame | None:
        """Their union, or None if each is None. `but` has users whose rows are left out."""
        if not (given := [part for part in parts if part]):
            return None
        table = reduce(DataFrame.union, given).distinct()
        return self._run.write(f"extras/{name}", without_ids(table, ["user", "friend"], but))


def warn_of_unmatched_ids(
    side_tables: SideTables, config: Config, users: DataFrame, items: DataFrame
) -> None:
    """A table whose ids are written another way would do nothing, without a word."""
    tables = {
        "recommend.deny": (config.recommend.deny and side_tables.denied, "id", items),
        "recommend.friends": (side_tables.friends, "friend", users),
        "recommend.segments": (side_tables.segments, "user", users),
        "catalogue": (side_tables.content, "id", items),
    }
    for key, (table, column, known) in tables.items():
        ids = table.select(F.col(column).alias("id")) if isinstance(table, DataFrame) else None
        if ids and not ids.isEmpty() and ids.join(known, "id", "left_semi").isEmpty():
            log.warning("No id in %s has a rating. Check that its ids are the source's.", key)


def stored_eligibility(run: Run) -> SideTables:
    names = ("extras/allowed", "extras/denied")
    return SideTables(*(run.read(name) if run.has(name) else None for name in names))


def _touched(run: Run, content: DataFrame, hours: float) -> DataFrame:
    """The categories of the most items that each user liked in the hours before the last event."""
    ratings = run.read("ratings")
    if "time" not in ratings.columns:
        raise ConfigError(f"Run {run.id} has no times for recommend.fresh. Run it from ingest.")
    seconds = F.col("time").cast("double")
    since = ratings.agg(F.max(seconds)).collect()[0][0] - 3600 * hours
    recent = ratings.where((seconds > since) & (F.col("rating") > run.manifest.neutral_rating))
    categories = content.select(F.col("id").alias("item"), F.explode("categories").alias("name"))
    counts = recent.join(categories, "item", "inner").groupBy("user", "name")
    ranked = counts.agg((-F.count("*")).alias("fewer"), (-F.max(seconds)).alias("older"))
    best = F.sort_array(F.collect_list(F.struct("fewer", "older", "name")))["name"]
    return ranked.groupBy("user").agg(F.slice(best, 1, _MOST_TOUCHED).alias("touched"))
