"""Splits an event log for testing: by time, at random, or with a separate test file.

The training part is an `EventLog` too, so it can be split again for validation.
"""

from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from recsys_spark.config.evaluation import HeldOut
from recsys_spark.config.inputs import Filters, Source
from recsys_spark.config.recommend import Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.histories import day_number
from recsys_spark.dataset.splits import AtRandom
from recsys_spark.dataset.statuses import USED
from recsys_spark.errors import InputError
from recsys_spark.ingest.event_log import EventLog, read_log
from recsys_spark.ingest.ratings import held_out_behaviours
from recsys_spark.ingest.source import Window

_TEST_SHARES = {"time": 0.2, "random": 0.3}
_BLOCK_LISTS = ("blocked_users", "blocked_items")
_LAST_DAY = date(2999, 1, 1)


@dataclass(frozen=True)
class Parts:
    kind: str
    train: EventLog
    test: EventLog  # with the `ratings` section that applies to it
    test_days: Window | None = None

    def logs_beside(self, log: EventLog) -> list[EventLog]:
        """The parts that have a cache of their own, which the caller must close."""
        return [
            part for part in (self.train, self.test) if part.scanned.cache is not log.scanned.cache
        ]


def split_for_testing(log: EventLog, config: Config) -> Parts:
    settings = config.evaluate
    if settings.test:
        return _by_file(log, config, settings.test)
    kind = settings.split or ("time" if config.source.dated else "random")
    share = settings.test_share or _TEST_SHARES[kind]
    if kind == "time":
        return _by_time(log, config, share, settings.test_days, "evaluate.test_days or test_share")
    return _at_random(log, config, share, "test")


def split_for_validation(outer: Parts, config: Config) -> Parts:
    """Splits the training part of `outer` again, leaving its test events unused."""
    share = config.tune.validation_share
    if outer.kind == "time":
        return _by_time(outer.train, config, share, None, "tune.validation_share")
    return _at_random(outer.train, config, share, "validation")


def _by_time(log: EventLog, config: Config, share: float, days: int | None, key: str) -> Parts:
    """Holds out the last days. Training gets what a run on the day before would have read."""
    end = log.window.end
    test_days = Window.ending(end, days) if days else Window(_first_test_day(log, share), end)
    return split_at(log, config, test_days, key)


def split_at(log: EventLog, config: Config, test_days: Window, key: str) -> Parts:
    """Tests on some days up to the log's last. `key` is the setting that chose them."""
    no_past = InputError(
        f"A split by time would test on {test_days}, and no event is earlier. "
        f"Lower {key}, or set evaluate.split: random."
    )
    try:
        train = log.for_run_on(test_days.start - timedelta(1), config)
    except InputError as error:  # the whole log was readable, so the cause is an empty window
        raise no_past from error
    if not train.row_counts.statuses[USED]:
        train.close()
        raise no_past
    later = log if log.window.start <= test_days.start else log.for_run_on(test_days.end, config)
    return Parts("time", train, later.within(test_days, test_days.start), test_days)


def _first_test_day(log: EventLog, share: float) -> date:
    """Returns the start of the fewest last days with `share` of the events, sparing the oldest."""
    days, events = zip(*sorted(log.row_counts.days.items(), reverse=True), strict=True)
    enough = int(np.searchsorted(np.cumsum(events), share * sum(events)))
    return days[max(0, min(enough, len(days) - 2))]


def _at_random(log: EventLog, config: Config, share: float, name: str) -> Parts:
    """`name` keeps the draws of the test and of the validation apart."""
    hidden, seen = None, config.recommend.seen_behaviours
    if log.behaviours and seen:
        hidden = log.behaviours, held_out_behaviours(log.behaviours, seen)
    settings = AtRandom(f"{name} {config.evaluate.seed}", share, hidden=hidden)
    with closing(log.by_user()) as events:
        split = settings.for_events(events, day_number(log.window.start))
    return Parts("random", log.selecting(split.before), log.selecting(split.after))


def _by_file(log: EventLog, config: Config, table: HeldOut) -> Parts:
    """Tests on every row of a separate table. Its times are read only for a time-aware model."""
    shared = {"user", "item", "item_separator", "placeholder_ids", "timezone", "max_rejected_share"}
    ids = config.source.model_dump(
        include=shared | ({"time", "time_format"} if config.predicts_by_day else set())
    )
    source = Source(**table.model_dump(exclude={"ratings"}), **ids)
    ratings = table.ratings or config.ratings
    filters = Filters(**{key: getattr(config.filters, key) for key in _BLOCK_LISTS})
    plain = {"source": source, "ratings": ratings, "filters": filters, "recommend": Recommend()}
    test_config, spark = config.model_copy(update=plain), log.events.sparkSession
    try:
        test = read_log(spark, test_config, _LAST_DAY, "evaluate.test")
        with test.scanned.cache.closing_on_error():
            test.check(test_config)
    except InputError as error:
        if str(error).startswith("evaluate.test"):
            raise
        raise InputError(f"In evaluate.test: {error}") from None
    return Parts("file", log, test)
