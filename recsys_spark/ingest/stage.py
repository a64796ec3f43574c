"""The ingest stage: source -> events -> pairs -> ratings."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import InputError
from recsys_spark.ingest import filters
from recsys_spark.ingest.census import Census, check_census, rejected_rows, take_census
from recsys_spark.ingest.events import EARLIER, USED, read_events
from recsys_spark.ingest.ratings import as_rating, neutral_stars, to_pairs
from recsys_spark.ingest.source import SourceReader, Window


@dataclass(frozen=True)
class EventLog:
    events: DataFrame
    window: Window
    census: Census
    blocked: dict[str, DataFrame]

    def rejected(self) -> DataFrame:
        rows = rejected_rows(self.events)
        return rows if self.census.rejected else rows.limit(0)  # which spares a scan


@dataclass(frozen=True)
class Rated:
    ratings: DataFrame  # user, item, rating
    unrated: DataFrame  # user, item: seen, but filtered out or from before the window
    neutral: float
    counts: dict[str, int]


def read_log(spark: SparkSession, config: Config, day: date | None) -> EventLog:
    source, seen_days = config.source, config.recommend.seen_days
    reader = SourceReader(spark, source, config.ratings)
    blocked = filters.read_block_lists(spark, config.filters)
    window = Window.ending(day or reader.newest_day(), source.window_days)
    seen_from = min(window.start, Window.ending(window.end, seen_days or 1).start)
    seen_window = Window(seen_from, window.end)
    events = read_events(reader.rows(seen_window), source, config.ratings, window, seen_window)
    return EventLog(events, window, take_census(events), blocked)


@contextmanager
def rate(log: EventLog, config: Config) -> Iterator[Rated]:
    """The result's tables are cheap to read until the context ends."""
    check_census(log.census, log.events, config.source, config.ratings, log.window)
    neutral = neutral_stars(log.events, config.ratings, config.model.implicit)
    # One shuffle by user serves the daily cap, the pairs and the count of each user's items.
    events = log.events.where(F.col("fate").isin(USED, EARLIER)).repartition("user")
    events = filters.mark_capped(events, config.filters.max_events_per_user_per_day)
    pairs = to_pairs(events, config.ratings, log.window.end, neutral)
    pairs = filters.mark_removed(pairs, config.filters, log.blocked).persist(StorageLevel.DISK_ONLY)
    try:
        removed_by = F.col("removed_by")
        yield Rated(
            ratings=pairs.where(removed_by.isNull()).select("user", "item", "rating"),
            unrated=pairs.where(removed_by != filters.BLOCKED_USERS).select("user", "item"),
            neutral=as_rating(neutral, config.ratings),
            counts=_count_removals(pairs),
        )
    finally:
        pairs.unpersist()


def _count_removals(pairs: DataFrame) -> dict[str, int]:
    in_window = pairs.where(F.col("events") + F.col("capped") > 0)
    groups = in_window.groupBy("removed_by").agg(F.count("*"), F.sum("events"), F.sum("capped"))
    counts: Counter[str] = Counter()
    for name, size, events, capped in groups.collect():
        suffix = f"_removed_by_{name}" if name else ""
        counts.update({f"ratings{suffix}": size, f"events{suffix}": events})
        if capped:
            counts[f"events_removed_by_{filters.DAILY_CAP}"] += capped
    if not counts["ratings"]:
        raise InputError("The filters removed every rating. Loosen them, or widen the window.")
    return dict(sorted(counts.items()))
