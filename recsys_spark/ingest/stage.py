"""The ingest stage: source -> events -> pairs -> ratings."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Filters
from recsys_spark.config.schema import Config
from recsys_spark.errors import InputError
from recsys_spark.ingest import filters
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.events import EARLIER, SEEN, UNRATED, USED, read_events
from recsys_spark.ingest.ratings import as_rating, neutral_stars, to_pairs
from recsys_spark.ingest.row_counts import RowCounts, check_row_counts, count_rows, rejected_rows
from recsys_spark.ingest.source import SourceReader, Window
from recsys_spark.ingest.stars import Scale, without_negative_stars
from recsys_spark.spark.arrow import Store


@dataclass(frozen=True)
class EventLog:
    """The source's parsed events for one window, with their counts and the block lists."""

    events: DataFrame  # as `read_events` gives them
    window: Window
    row_counts: RowCounts
    blocked: dict[str, DataFrame]
    reader: SourceReader  # for another window of the same files

    def rejected(self) -> DataFrame:
        rows = rejected_rows(self._of_unblocked_users())
        return rows if self.row_counts.rejected else rows.limit(0)  # limit(0) avoids a scan

    def activity(self) -> DataFrame:
        """Returns each unblocked user's last active day. Columns: user, last_day."""
        events = self._of_unblocked_users().where(F.col("status").isin(*SEEN))
        return events.groupBy("user").agg(F.max("day").alias("last_day"))

    def check(self, config: Config) -> None:
        check_row_counts(self.row_counts, self.events, config.source, config.ratings, self.window)

    def _of_unblocked_users(self) -> DataFrame:
        return without_ids(self.events, ["user"], self.blocked.get("user"))


@dataclass(frozen=True)
class Rated:
    ratings: DataFrame  # user, item, rating; with days also time and day
    unrated: DataFrame  # user, item: seen, but not rated, filtered out or from before the window
    neutral: float
    counts: dict[str, int]


def newest_day(spark: SparkSession, config: Config) -> date:
    return SourceReader(spark, config.source, config.ratings, "source").newest_day()


def read_log(
    spark: SparkSession,
    config: Config,
    day: date | None,
    key: str = "source",
    reader: SourceReader | None = None,
) -> EventLog:
    """Reads the events of the window that ends on `day`, by default the newest day of data."""
    source, seen_days = config.source, config.recommend.seen_days
    reader = reader or SourceReader(spark, source, config.ratings, key)
    with ThreadPoolExecutor() as beside:  # both reads are short, and mostly wait
        blocked = beside.submit(read_block_lists, spark, config)
        window = Window.ending(day or reader.newest_day(), source.window_days)
        seen_from = min(window.start, Window.ending(window.end, seen_days or 1).start)
        seen_window = Window(seen_from, window.end)
        events = read_events(reader.rows(seen_window), source, config.ratings, window, seen_window)
    if config.ratings.zero == "unrated" and Scale.of(events).has_sentinel:
        events = without_negative_stars(events)
    return EventLog(events, window, count_rows(events), blocked.result(), reader)


def rate(log: EventLog, config: Config, store: Store) -> Rated:
    """Aggregates and filters the events, and stores the tables `ratings` and `unrated`."""
    neutral = neutral_stars(log.events, config.ratings, config.model.implicit)
    # One shuffle by user serves the daily cap, the pairs and the count of each user's items.
    events = log.events.where(F.col("status").isin(*SEEN))
    events = events.withColumn("in_window", F.col("status") == USED).repartition("user")
    events = filters.mark_capped(events, config.filters.max_events_per_user_per_day)
    pairs = to_pairs(events, config.ratings, log.window.end, neutral)
    columns = ["user", "item", "rating", *["time", "day"] * config.source.dated]
    only_seen = log.row_counts.statuses[EARLIER] + log.row_counts.statuses[UNRATED]
    if config.filters == Filters() and not (log.blocked or only_seen):
        # Every pair is a rating, so the pairs are read once and need no caching.
        ratings = store("ratings", pairs.select(*columns))
        unrated = store("unrated", ratings.select("user", "item").limit(0))
        counts = {"events": log.row_counts.statuses[USED], "ratings": ratings.count()}
    else:
        ratings, unrated, counts = _split(pairs, columns, config.filters, log.blocked, store)
    if config.ratings.zero == "unrated":
        counts["rows_unrated"] = log.row_counts.statuses[UNRATED]
    rated = Rated(ratings, unrated, as_rating(neutral, config.ratings), counts)
    _check_usable(rated, config.model.implicit)
    return rated


def _split(
    pairs: DataFrame,
    columns: list[str],
    settings: Filters,
    blocked: dict[str, DataFrame],
    store: Store,
) -> tuple[DataFrame, DataFrame, dict[str, int]]:
    pairs = filters.mark_removed(pairs, settings, blocked).persist(StorageLevel.DISK_ONLY)
    try:
        kept = pairs.where(F.col("removed_by").isNull())
        seen = pairs.where(F.col("removed_by") != filters.BLOCKED_USERS)
        return (
            store("ratings", kept.select(*columns)),
            store("unrated", seen.select("user", "item")),
            filters.count_removals(pairs, settings, blocked),
        )
    finally:
        pairs.unpersist()


def _check_usable(rated: Rated, implicit: bool) -> None:
    if not rated.counts["ratings"]:
        raise InputError("The filters removed every rating. Loosen them, or widen the window.")
    if implicit and rated.ratings.where(F.col("rating") > rated.neutral).isEmpty():
        raise InputError(
            "No rating is positive, so there is nothing to learn. "
            "Check the weights, and that their columns have values."
        )
