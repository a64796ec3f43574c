"""The tables beside the ratings that shape lists. Each is None unless it is configured."""

from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.ingest.groups import read_friends, read_segments
from recsys_spark.ingest.id_lists import read_ids
from recsys_spark.runs.store import Run

_MOST_TOUCHED = 3


@dataclass(frozen=True)
class Extras:
    allowed: DataFrame | None = None  # id
    denied: DataFrame | None = None  # id
    audience: DataFrame | None = None  # user: all who are named anywhere, and not blocked
    friends: DataFrame | None = None  # user, friend
    segments: DataFrame | None = None  # user, segment
    content: DataFrame | None = None  # id, categories, keywords
    touched: DataFrame | None = None  # user, touched: their latest categories
    unrated: DataFrame | None = None  # user, item

    def eligible(self, items: DataFrame) -> DataFrame:
        """Of a table with `id`."""
        if self.allowed:
            items = items.join(self.allowed, "id", "left_semi")
        return items.join(self.denied, "id", "left_anti") if self.denied else items


def read_extras(run: Run, config: Config) -> Extras:
    """Each is stored under `extras/`, so that every task, and the exports, see the same rows."""
    spark, settings, lists = run.folder.spark, config.recommend, config.id_lists()
    (run.folder / "extras").delete()

    def ids(key: str, name: str) -> DataFrame | None:
        return read_ids(spark, lists[key], key, name) if key in lists else None

    def stored(name: str, *parts: DataFrame | None) -> DataFrame | None:
        given = [part for part in parts if part]
        return (
            run.write(f"extras/{name}", reduce(DataFrame.union, given).distinct())
            if given
            else None
        )

    friends = stored("friends", read_friends(spark, settings.friends) if settings.friends else None)
    segments = stored(
        "segments", read_segments(spark, settings.segments) if settings.segments else None
    )
    named = (table.select("user") for table in (friends, segments) if table)
    audience = stored("named", ids("recommend.audience", "user"), *named)
    if audience and (blocked := ids("filters.blocked_users", "user")):
        audience = stored("audience", audience.join(blocked, "user", "left_anti"))
    content = touched = blocked_items = None
    if config.catalogue and (settings.fresh or settings.new_items_share):
        content = stored("content", read_content(spark, config.catalogue))
        blocked_items = ids("filters.blocked_items", "id")  # which would pass for new ones
    if content and settings.fresh:
        touched = _touched(run, content, settings.fresh.hours)
    allowed = stored("allowed", ids("recommend.allow", "id"))
    denied = stored("denied", ids("recommend.deny", "id"), blocked_items)
    unrated = run.read("unrated") if settings.new_items_share else None
    return Extras(allowed, denied, audience, friends, segments, content, touched, unrated)


def stored_eligibility(run: Run) -> Extras:
    names = ("extras/allowed", "extras/denied")
    return Extras(*(run.read(name) if run.has(name) else None for name in names))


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
