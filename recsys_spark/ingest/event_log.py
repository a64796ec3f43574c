"""`EventLog`: the source's events for one window, read in a single pass."""

import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Source
from recsys_spark.config.ratings import Ratings
from recsys_spark.config.schema import Config
from recsys_spark.dataset import event_tables
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.grouping import Scan, UserBlocks, group_by_user, scan
from recsys_spark.dataset.groups import Groups
from recsys_spark.dataset.histories import day_number
from recsys_spark.dataset.splits import between
from recsys_spark.dataset.statuses import EARLIER, OUTSIDE, UNRATED, USED
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.dataset.watching import Durations
from recsys_spark.engine.base import Table, no_rows
from recsys_spark.engine.spark.engine import SparkEngine, from_frame, to_frame
from recsys_spark.ingest import packing, placeholders
from recsys_spark.ingest.block_lists import read_block_lists
from recsys_spark.ingest.events import for_packing, read_events
from recsys_spark.ingest.item_groups import read_groups
from recsys_spark.ingest.ratings import configured_behaviours
from recsys_spark.ingest.row_counts import (
    RowCounts,
    check_one_id_each,
    check_row_counts,
    rows_by_day,
)
from recsys_spark.ingest.source import SourceReader, Window, today_in
from recsys_spark.ingest.stars import Scale, without_negative_stars
from recsys_spark.tables.columns import folded

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EventLog:
    """Parsed events with their counts and the block lists. They stay cached until `close`.

    Logs of other days that are made from this one share its cache, and read nothing.
    """

    events: DataFrame  # as `read_events` gives them; using it reads the source again
    scanned: Scan
    window: Window
    seen_from: date  # events from this day up to the window count only as seen
    ratings: Ratings
    behaviours: Behaviours | None  # if they are tracked
    blocked: dict[str, DataFrame]
    reader: SourceReader  # for another window of the same files
    groups: Groups | None
    placeholder_ids: dict[str, list[str]] = field(default_factory=dict)  # those that were detected
    # The parts of random splits that it is limited to. `events` and the counts ignore them.
    selections: tuple[Callable[[UserRows], UserRows], ...] = ()

    @cached_property
    def row_counts(self) -> RowCounts:
        return RowCounts.from_tally(
            self.scanned.survey.tally, self.ratings, self.window, self.seen_from
        )

    def within(self, days: Window, seen_from: date) -> "EventLog":
        """The same log for fewer days."""
        day, status = F.col("day"), F.col("status")
        is_earlier = (day < F.lit(days.start)) & status.isin(USED, UNRATED)
        is_outside = Window(seen_from, days.end).misses(day)
        status = F.when(is_outside, OUTSIDE).when(is_earlier, EARLIER).otherwise(status)
        events = self.events.withColumn("status", status)
        return replace(self, events=events, window=days, seen_from=seen_from)

    def for_run_on(self, day: date, config: Config) -> "EventLog":
        """What a run on that day would read. The source is read again only if this log lacks it."""
        window, seen_from = _windows(config, day)
        if (window, seen_from) == (self.window, self.seen_from):
            return self
        holds_it = self.window.start <= window.start and self.seen_from <= seen_from
        if holds_it and day <= self.window.end and goes_by_times(config):
            return self.within(window, seen_from)
        return _read(self.events.sparkSession, config, day, self.reader)

    def with_events(self, events: DataFrame) -> "EventLog":
        """A log of some of `self.events`. This reads the source again, into a cache of its own."""
        tracked = bool(self.behaviours)
        scanned = _scan(events, self.ratings, self.reader, self.blocked, tracked, self.groups)
        return replace(self, events=events, scanned=scanned)

    def by_user(self) -> UserBlocks:
        """Shuffles the events that count or mark an item as seen. `packing` lists the columns."""
        days = day_number(self.seen_from), self._last_day
        blocks = group_by_user(self.scanned, partial(between, *days))
        return reduce(UserBlocks.select, self.selections, blocks)

    def selecting(self, some: Callable[[UserRows], UserRows]) -> "EventLog":
        return replace(self, selections=(*self.selections, some))

    def in_process_if_small(self) -> "EventLog":
        """The same log, with its rows on the driver if they are few."""
        scanned, spark = self.scanned, SparkEngine(self.events.sparkSession)
        engine = spark.for_size(scanned.rows, len(scanned.survey.item_ids))
        return self if engine is spark else replace(self, scanned=scanned.on(engine))

    def rejected(self) -> Table:
        """The original text of unblocked users' rejected rows, with the reason in a last column."""
        names = self.events.schema["written"].dataType.fieldNames()  # type: ignore[attr-defined]
        names.append("rejection_reason" if "reason" in map(folded, names) else "reason")
        engine, schema = self.scanned.packed.engine, pa.schema([(n, pa.string()) for n in names])
        if not self.row_counts.rejected:
            return no_rows(engine, schema)
        rows = partial(event_tables.rejected_rows, names, self._last_day)
        return engine.from_batches(self.scanned.packed.flat_map(rows), schema)

    def user_ids(self) -> DataFrame:
        """The column `user`, of all who have an event, blocked ones included. Ids may repeat."""
        ids = self.scanned.packed.flat_map(event_tables.user_ids)
        return to_frame(ids.engine.from_batches(ids, "user string"))

    def check(self, config: Config) -> None:
        check_one_id_each(self.scanned.survey.item_ids, config.source)
        check_row_counts(self.row_counts, self.events, config.source, config.ratings, self.window)

    def close(self) -> None:
        self.scanned.close()

    @property
    def _last_day(self) -> int:
        return day_number(self.window.end)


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
    reader = reader or SourceReader(spark, config.source, config.ratings, key)
    if day or config.source.window_days or not goes_by_times(config):
        return _read(spark, config, day, reader)
    # The newest day then follows from the counts, and needs no scan of its own.
    log = _read(spark, config, today_in(config.source), reader)
    with log.scanned.cache.closing_on_error():
        days = rows_by_day(log.scanned.survey.tally, log.window)
        return log.for_run_on(reader.newest_day_among(days), config)


def goes_by_times(config: Config) -> bool:
    """Whether the rows' own times are all that decides which of them a day's run uses."""
    source = config.source
    depends_on_day = source.partition or source.has_placeholders or config.ratings.zero == "unrated"
    return bool(source.time) and not depends_on_day


def _windows(config: Config, day: date) -> tuple[Window, date]:
    """Returns the window of a run on that day, and the first day whose events count as seen."""
    window = Window.ending(day, config.source.window_days)
    return window, min(window.start, Window.ending(day, config.recommend.seen_days or 1).start)


def _read(spark: SparkSession, config: Config, day: date | None, reader: SourceReader) -> EventLog:
    source = config.source
    with ThreadPoolExecutor() as beside:  # these reads are short, and mostly wait
        blocked = beside.submit(read_block_lists, spark, config)
        grouped = beside.submit(read_groups, spark, config)
        window, seen_from = _windows(config, day or reader.newest_day())
        seen_window = Window(seen_from, window.end)
        rows = reader.rows(seen_window)
        events = _parsed(rows, source, config.ratings, window, seen_window)
    ratings, lists, groups = config.ratings, blocked.result(), grouped.result()
    behaviours = configured_behaviours(ratings) if config.tracks_behaviours else None
    scanned = _scan(events, ratings, reader, lists, bool(behaviours), groups)
    if found := _detected_placeholders(scanned, source):
        scanned.close()
        events = _parsed(rows, source.without_ids(found), ratings, window, seen_window)
        scanned = _scan(events, ratings, reader, lists, bool(behaviours), groups)
    log = EventLog(
        events, scanned, window, seen_from, ratings, behaviours, lists, reader, groups, found
    )
    if log.scanned.survey.tally[packing.SUSPECT_IDS]:
        with log.scanned.cache.closing_on_error():
            reader.check_ids(rows)
    return log


def _parsed(
    rows: DataFrame, source: Source, ratings: Ratings, window: Window, seen_window: Window
) -> DataFrame:
    events = read_events(rows, source, ratings, window, seen_window)
    if ratings.zero == "unrated" and Scale.from_events(events).has_sentinel:
        return without_negative_stars(events)
    return events


def _detected_placeholders(scanned: Scan, source: Source) -> dict[str, list[str]]:
    """The placeholders among the scanned users and items, where the config doesn't list them."""
    survey, found = scanned.survey, {}
    for side, listed in source.listed_ids:
        if listed is None and (ids := placeholders.found_in(survey.tally, side, survey.item_ids)):
            found[side] = ids
            logger.warning(
                "The %s ids %s stand for no %s, so their rows are skipped. List them in "
                "source.placeholder_ids.%s to save a second read, or write [] if they are real.",
                *(side, json.dumps(ids, ensure_ascii=False), side, side),
            )
    return found


def _scan(
    events: DataFrame,
    ratings: Ratings,
    reader: SourceReader,
    blocked: dict[str, DataFrame],
    tracked: bool,
    groups: Groups | None,
) -> Scan:
    rows = from_frame(for_packing(events, ratings, reader.is_dated, blocked, tracked))
    durations = None
    if groups and ratings.watched:
        durations = rows.engine.share(Durations.from_rows(groups.rows))
    return scan(rows, partial(packing.pack, durations=durations))
