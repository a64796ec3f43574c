"""Stores a run's impressions, and their sums.

impressions/  the log's rows in the window
shown/        each pair's exposure and clicks, faded to the run's date

Every sum is made afresh each night, so a day that arrives late counts from then on, and only once.
"""

import logging
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.impressions import Impressions
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged, InputError, NoData
from recsys_spark.ingest.block_lists import without_ids
from recsys_spark.ingest.event_log import EventLog
from recsys_spark.ingest.impressions import exposure
from recsys_spark.ingest.impressions.log import KEY, SCHEMA, Log, read_impressions
from recsys_spark.ingest.source import BEGINNING, Window
from recsys_spark.runs import integrity
from recsys_spark.runs.datasets import SHOWN_TABLE, by_group
from recsys_spark.runs.results import ImpressionFacts
from recsys_spark.runs.store import Run

log = logging.getLogger(__name__)

LOG = "impressions"

_LATE_SHARE = 0.1  # of a day's rows; fewer may have arrived late, in a later day's files
_LEAST_KNOWN = 0.02  # the share of rows whose user, or item, the source must have
_FEWEST_ROWS_OF_A_DAY = 100  # for the newest day's ids to be judged on their own


def store_log(run: Run, settings: Impressions, events: EventLog, earlier: Run | None) -> None:
    """Stores the window's rows. A day that the log has dropped comes from the `earlier` run."""
    day = run.manifest.date
    assert day
    window = Window.ending(day, settings.window_days)
    found = _read(run, settings.model_copy(update={"propensity": None}), window, earlier)
    rows, days = found.rows.drop("propensity"), found.days
    if kept := _dropped_days(earlier, window, found):
        # A user who has been erased from both logs must not come back with those days.
        users = events.user_ids().union(rows.select("user"))
        restored = kept.rows.join(users, "user", "left_semi")
        rows = rows.where(~F.col("day").isin(list(kept.days))).unionByName(restored)
        days = days | kept.days
    for side, ids in events.blocked.items():
        rows = without_ids(rows, [side], ids)
    stored = run.write(LOG, rows)
    if day not in days:
        log.warning("%s has nothing of %s. A later run will use it if it arrives.", KEY, day)
    run.manifest.impressions = ImpressionFacts(
        days=dict(sorted(days.items())),
        rejected=found.rejected,
        half_life_days=settings.half_life_days,
        examination=exposure.estimate_examination(stored) if settings.position else {},
    )


def _read(run: Run, settings: Impressions, window: Window, earlier: Run | None) -> Log:
    """A path without data is a mistake only if it is not there, and no impressions were before."""
    spark = run.folder.spark
    try:
        return read_impressions(spark, settings, window)
    except NoData:
        had_some = earlier and earlier.manifest.impressions
        if not (had_some or Location(spark, str(settings.log.path)).exists()):
            raise
    return Log(spark.createDataFrame([], SCHEMA), {}, 0)


def _dropped_days(earlier: Run | None, window: Window, found: Log) -> Log | None:
    """Returns the earlier run's rows of the days of which the log has at most a few late rows."""
    if not (earlier and earlier.manifest.impressions):
        return None
    before = earlier.manifest.impressions.days
    shrunk = [
        d for d, n in before.items() if window.start <= d <= window.end and n > found.days.get(d, 0)
    ]
    if not shrunk:
        return None
    try:
        with integrity.reading(f"{LOG}/"):
            rows = earlier.read(LOG).where(F.col("day").isin(shrunk))
            rows.agg(F.max(F.hash(*rows.columns))).collect()
    except Damaged:
        log.warning("The impressions of run %s are damaged, so only the log's count.", earlier.id)
        return None
    if not (days := set(shrunk) - _corrected_days(shrunk, rows, before, found)):
        return None
    log.info(
        "%d day(s) of impressions come from run %s, since the log lacks them.",
        len(days),
        earlier.id,
    )
    return Log(rows.where(F.col("day").isin([*days])), {day: before[day] for day in days}, 0)


def _corrected_days(
    shrunk: list[date], earlier: DataFrame, before: dict[date, int], found: Log
) -> set[date]:
    """Returns the days that have fewer rows because the log now has another version of them.

    Such a version has some of the same users. A log drops its oldest rows first, so before its
    first whole day it has only late rows, and that day may itself have been cut short.
    """
    whole = [day for day, size in found.days.items() if size >= _LATE_SHARE * before.get(day, 0)]
    if not (days := [day for day in shrunk if day in found.days and whole and day >= min(whole)]):
        return set()
    rows = found.rows.where(F.col("day").isin(days))
    if min(before) < min(whole):
        oldest = earlier.where(F.col("day") == F.lit(min(whole)))
        rows = rows.join(oldest, ["day", "user", "item"], "left_anti")
    rows = rows.join(earlier.select("day", "user"), ["day", "user"], "left_semi")
    return {row["day"] for row in rows.select("day").distinct().collect()}


def sums(run: Run, first: date, last: date, decayed: bool) -> DataFrame:
    """Returns `exposure.pair_sums` those days, for a run that has impressions."""
    facts = run.manifest.impressions
    assert facts
    half_life = facts.half_life_days if decayed else None
    rows = by_group(run, run.read(LOG), "item")
    return exposure.pair_sums(rows, Window(first, last), facts.examination, half_life)


def store_shown(run: Run) -> None:
    """Stores the sums of the run's impressions up to its date, if it has any."""
    if run.manifest.impressions and run.manifest.date:
        run.write(SHOWN_TABLE, sums(run, BEGINNING, run.manifest.date, decayed=True))


def check_ids(run: Run) -> None:
    """Refuses a log in which, or on whose newest day, hardly any user or item is the source's."""
    if not ((facts := run.manifest.impressions) and facts.days):
        return
    known = {"user": run.read("histories").select("user"), "item": run.read("items").select("id")}
    rows, newest = by_group(run, run.read(LOG), "item"), max(facts.days)
    for side, ids in known.items():
        rows = rows.join(ids.toDF(side).withColumn(f"{side}_known", F.lit(1)), side, "left")
    counts = (F.count(f"{side}_known").alias(side) for side in known)
    parts = rows.groupBy((F.col("day") == F.lit(newest)).alias("newest"))
    found = parts.agg(F.count("*").alias("rows"), *counts).collect()
    last = [row for row in found if row["newest"] and row["rows"] >= _FEWEST_ROWS_OF_A_DAY]
    for where, part in {"": found, f" of {newest}": last}.items():
        for side in known:
            matched, size = (sum(row[name] for row in part) for name in (side, "rows"))
            if matched < _LEAST_KNOWN * size:
                raise InputError(
                    f"Only {matched:,} of {size:,} rows{where} in {KEY} have one of the source's "
                    f"{side} ids. Check impressions.{side}, and that both logs write ids alike."
                )
