"""Opens the behaviour table for a range of days, and finds the newest day in it."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import PLACEHOLDER, Source
from recsys_spark.config.ratings import Ratings
from recsys_spark.engine.spark.frames import analysed
from recsys_spark.engine.spark.run_settings import use_time_zone
from recsys_spark.errors import ConfigError, InputError, first_line
from recsys_spark.ingest.stray_days import DAYS_COMPARED, is_clearly_filled, newest_filled
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field, folded, text_fields
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.notation import check_not_mangled
from recsys_spark.tables.opening import open_table, table_files

log = logging.getLogger(__name__)

BEGINNING = date(1900, 1, 1)


@dataclass(frozen=True)
class Window:
    """A range of days, both ends included."""

    start: date
    end: date

    @classmethod
    def ending(cls, end: date, days: int | None) -> "Window":
        return cls(end - timedelta(days - 1) if days else BEGINNING, end)

    def holds(self, day: Column) -> Column:
        return day.between(F.lit(self.start), F.lit(self.end))

    def misses(self, day: Column) -> Column:
        """Whether the day is outside the window. False for a null day."""
        return F.coalesce(~self.holds(day), F.lit(False))

    def fill(self, sql: str) -> str:
        """Replaces {start} and {date} in the SQL with the window's first and last day."""
        return sql.replace("{start}", str(self.start)).replace("{date}", str(self.end))

    def __str__(self) -> str:
        return f"up to {self.end}" if self.start == BEGINNING else f"{self.start} to {self.end}"


def today_in(source: Source) -> date:
    return datetime.now(ZoneInfo(source.timezone)).date()


def configured_columns(source: Source, ratings: Ratings) -> dict[str, str]:
    """Maps each config key that names a source column to that column."""
    columns = {
        "source.user": source.user,
        "source.item": source.item,
        "source.time": source.time,
        "source.basket": source.basket,
        "source.partition.column": source.partition and source.partition.column,
        "ratings.column": ratings.column,
        "ratings.watched": ratings.watched,
        "ratings.events.column": ratings.events and ratings.events.column,
        **{f"ratings.weights.{name}": name for name in ratings.counters()},
    }
    return {key: name for key, name in columns.items() if isinstance(name, str)}


def event_time(frame: DataFrame, source: Source) -> Column:
    if source.time:
        return Field(frame, source.time).time(source.time_format)
    if source.partition:
        return Field(frame, source.partition.column).time(source.partition.format)
    return F.lit(None).cast("timestamp")


def _newest_counts(frame: DataFrame, day: Column) -> dict[date, int]:
    """Counts the rows on each of the newest days that have any."""
    counts = frame.groupBy(day.alias("day")).count().dropna()
    return dict(map(tuple, counts.orderBy(F.desc("day")).take(DAYS_COMPARED)))


class SourceReader:
    """Reads the source for any window. Files are listed once, so all windows see the same ones."""

    def __init__(
        self,
        spark: SparkSession,
        source: Source,
        ratings: Ratings,
        key: str,
        only_names: bool = False,
    ) -> None:
        """`key` is the config section that names the table."""
        use_time_zone(spark, source.timezone)
        self._spark, self.is_dated = spark, source.dated
        self._source, self._key = source, key
        self._wanted = ColumnSpec(
            configured_columns(source, ratings),
            numbers=list(ratings.numbers()),
            weighted=[*(ratings.weights or ()), *filter(None, [ratings.watched])],
            times=[source.time] if source.time and not source.time_format else [],
            ids=[source.user, source.item],
            expanded=[source.user, source.item],
            separators=source.separators(),
            is_log=True,
            timed=bool(source.time),
            only_names=only_names,
            checks_ids=False,
        )
        self._files = table_files(spark, source, key)
        # Cached, since opening text files can take a scan.
        self._opened: dict[str | None, DataFrame] = {}

    def rows(self, window: Window) -> DataFrame:
        """Returns the rows that pass `where`, reading only the window's partitions."""
        if self._files and (listing := self._partition_folders()):
            folders = self._in_partitions(window, listing).select("_folder").collect()
            files = self._files.narrowed({row[0] for row in folders})
            if not files.listed:
                raise InputError(
                    f"There are no events in the window ({window}): no partition is of those days. "
                    "Check --date and source.window_days."
                )
            frame = open_table(self._spark, self._source, self._key, self._wanted, files)
        elif self._source.partition:
            frame = self._in_partitions(window, self._open(window))
        else:
            frame = self._open(window)
        return self._filter(frame, window)

    def rows_without_scan(self) -> DataFrame:
        """Like `rows`, but avoids a scan, for callers that need only the columns.

        If the source has day folders, it opens the newest.
        """
        if self._partition_folders():
            day = self.newest_day()
            try:
                return self.rows(Window.ending(day, 1))
            except InputError:  # the newest day may lack a counter that another day has
                return self.rows(Window.ending(day, self._source.window_days))
        window = Window.ending(today_in(self._source), self._source.window_days)
        return self._filter(self._open(window), window)

    def newest_day(self, with_strays: bool = False) -> date:
        """Returns the newest day of data that is not in the future, or today if rows are undated.

        Nearly empty final days are skipped, unless `with_strays` is set.
        """
        source = self._source
        today = today_in(source)
        if not source.dated:
            return today
        so_far = Window(BEGINNING, today)
        frame = self._partition_folders() or self._open(so_far)
        if source.partition:
            day, column = self._partition_day(frame), source.partition.column
        else:
            day, column = F.to_date(event_time(frame, source)), str(source.time)
            if source.where and not PLACEHOLDER.search(source.where):
                frame = self._filter(frame, so_far)
        if rows := _newest_counts(frame, F.when(so_far.holds(day), day)):
            if with_strays or self._wanted.only_names:
                return max(rows)
            if self._partition_folders():
                rows = self._rows_in_partitions(frame, set(rows)) or {max(rows): 0}
            return self.newest_day_among(rows)
        example = frame.select(Field(frame, column).text()).first()
        if example is None:
            raise InputError("There are no events in the source. Check its data, and `where`.")
        setting = "source.partition.format" if source.partition else "source.time_format"
        raise InputError(
            f"Column '{column}' holds no readable time up to today; one value is {example[0]!r}. "
            f"Set {setting} to its pattern, such as dd/MM/yyyy HH:mm or yyyyMMdd."
        )

    def newest_day_among(self, rows: Mapping[date, int]) -> date:
        """Does what `newest_day` does, given the row count of each day up to today."""
        if not rows:
            return self.newest_day()  # raises an error that says what is wrong
        newest = newest_filled(rows)
        if strays := sum(count for later, count in rows.items() if later > newest):
            log.warning("The date is %s. Later days hold only %d row(s).", newest, strays)
        return newest

    def check_ids(self, rows: DataFrame) -> None:
        """Refuses files with ids that were damaged by being saved as numbers. This takes a scan."""
        if (ids := text_fields(rows, self._wanted.ids)) and self._files:
            check_not_mangled(rows, ids)

    def _rows_in_partitions(self, listing: DataFrame, days: set[date]) -> dict[date, int]:
        """Counts the rows of each day. Empty if file sizes show that the newest has real data."""
        assert self._files
        day, folder_sizes = self._partition_day(listing), self._files.folder_sizes()
        folders = dict(map(tuple, listing.where(day.isin(*days)).select("_folder", day).collect()))
        sizes = Counter[date]()
        for folder, its_day in folders.items():
            sizes[its_day] += folder_sizes[folder]
        if is_clearly_filled(sizes):
            return {}
        ids = ColumnSpec({"source.user": self._source.user, "source.item": self._source.item})
        files = self._files.narrowed(folders)
        try:
            with explaining_read_failures():
                frame = open_table(self._spark, self._source, self._key, ids, files)
                return _newest_counts(frame, self._partition_day(frame))
        except InputError:  # a bad file stops the run only if it turns out to be in the window
            return {}

    def _open(self, window: Window) -> DataFrame:
        sql = self._source.sql and window.fill(self._source.sql)
        if sql not in self._opened:
            table = self._source.model_copy(update={"sql": sql})
            self._opened[sql] = open_table(self._spark, table, self._key, self._wanted, self._files)
        return self._opened[sql]

    def _partition_folders(self) -> DataFrame | None:
        """Returns `Files.partitions` if the source's folders are named for their day."""
        partition = self._source.partition
        listing = partition and self._files and self._files.partitions
        if partition and listing and folded(partition.column) in map(folded, listing.columns):
            return listing
        return None

    def _in_partitions(self, window: Window, frame: DataFrame) -> DataFrame:
        """Keeps the window's partitions, and rows with none, whose own time decides later."""
        assert self._source.partition
        field, day = Field(frame, self._source.partition.column), self._partition_day(frame)
        unreadable = frame.where(day.isNull() & ~field.is_empty()).select(field.text()).first()
        if unreadable:
            raise InputError(
                f"The partition {field.name}={unreadable[0]} is not a day in the form "
                f"{self._source.partition.format}. Correct source.partition.format, "
                "or leave that partition out with a glob or `sql`."
            )
        return frame.where(window.holds(day) | day.isNull())

    def _partition_day(self, frame: DataFrame) -> Column:
        partition = self._source.partition
        assert partition
        return F.to_date(Field(frame, partition.column).time(partition.format))

    def _filter(self, frame: DataFrame, window: Window) -> DataFrame:
        """Applies any `where`. Malformed rows pass, so that they are counted as rejected."""
        if not self._source.where:
            return frame
        try:
            meets = F.expr(window.fill(self._source.where))
            return analysed(frame.where(meets | F.col(MALFORMED).isNotNull()))
        except AnalysisException as error:
            raise ConfigError(f"source.where: {first_line(error)}") from None
