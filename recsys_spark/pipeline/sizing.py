"""Estimates the core-hours of a night from the size of the user's data, for `check`.

docs/reference/performance.md has the runs that the costs were fitted to.
"""

import logging
from contextlib import closing
from typing import NamedTuple

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config
from recsys_spark.errors import Failure
from recsys_spark.ingest.event_log import read_log
from recsys_spark.runs.store import RunStore
from recsys_spark.tables.failures import explaining_read_failures

log = logging.getLogger(__name__)

# In seconds of one core.
_FOR_A_NIGHT, _FOR_AN_EVENT, _FOR_AN_ITEM = 25, 3.5e-6, 200e-6
_FOR_RANKERS, _FOR_AN_EVENT_WITH_RANKERS = 15, 3.5e-6
_FOR_A_RANKED_LIST, _FOR_ANOTHER_LIST = 180e-6, 60e-6


class Size(NamedTuple):
    events: int
    users: int
    items: int


class NightEstimate(NamedTuple):
    core_hours: float
    size: Size

    def describe(self) -> str:
        size = ", ".join(f"{count:,} {name}" for name, count in self.size._asdict().items())
        return f"about {float(f'{self.core_hours:.2g}'):g} core-hours for {size}"


def estimate_night(spark: SparkSession, loaded: LoadedConfig) -> NightEstimate | None:
    """Goes by a live run of the same source, or else scans it. None if it cannot be read yet."""
    config = loaded.config
    try:
        size = _of_live_run(spark, loaded) or _of_source(spark, config)
    except Failure as failure:
        log.warning("A night's core-hours are unknown: %s", failure)
        return None
    return NightEstimate(core_hours(size, config), size)


def core_hours(size: Size, config: Config) -> float:
    lists = config.served_lists().values()
    ranked = sum(each.is_ranked for each in lists) * config.has_rankers
    for_a_user = ranked * _FOR_A_RANKED_LIST + (len(lists) - ranked) * _FOR_ANOTHER_LIST
    seconds = _FOR_A_NIGHT + size.events * _FOR_AN_EVENT + size.items * _FOR_AN_ITEM
    seconds += size.users * for_a_user
    if config.has_rankers:
        seconds += _FOR_RANKERS + size.events * _FOR_AN_EVENT_WITH_RANKERS
    return seconds / 3600


def _of_live_run(spark: SparkSession, loaded: LoadedConfig) -> Size | None:
    live = RunStore(spark, loaded.config.output.path).live()
    if not live or live.manifest.config.get("source") != loaded.stored["source"]:
        return None
    counts = live.manifest.counts
    return (
        Size(*map(counts.__getitem__, Size._fields)) if counts.keys() >= {*Size._fields} else None
    )


def _of_source(spark: SparkSession, config: Config) -> Size:
    with explaining_read_failures(), closing(read_log(spark, config, None)) as events:
        (users,) = events.user_ids().agg(F.approx_count_distinct("user", 0.02)).collect()[0]
        items = len(events.scanned.survey.item_ids or ())
        return Size(events.row_counts.days.total(), users, items)
