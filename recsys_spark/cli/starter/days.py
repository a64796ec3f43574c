"""Guesses the event time column and the day partition column."""

from collections.abc import Sequence

import pandas as pd

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.draft import Answer, ConfigDraft, ignoring, setting
from recsys_spark.cli.starter.profiles import Profile
from recsys_spark.cli.starter.signals import is_attribute
from recsys_spark.cli.starter.words import is_named

_DAY_FORMATS = {"yyyy-MM-dd": ("%Y-%m-%d", 10), "yyyyMMdd": ("%Y%m%d", 8)}
_BESIDE = words.UNIT | words.RECORD | words.KIND | words.ACTION | words.STARS | {"sale", "log"}
_PREFERRED = {"event", "timestamp", "unix", "epoch"}
_DATE = {"timestamp", "ts", "date", "datetime", "时间戳", "日期"}
_CLOCK = frozenset(["time", "时间"])  # with other words, these may be a duration


def guess_partition(draft: ConfigDraft, partitions: Sequence[Profile]) -> None:
    for column in partitions:
        for pattern, (form, length) in _DAY_FORMATS.items():
            days = pd.to_datetime(column.values, format=form, errors="coerce")
            if len(days) and (days.notna() & (column.values.str.len() == length)).all():
                partition = {"column": column.name, "format": pattern}
                draft.guess(("source", "partition"), partition, "the data is partitioned by day")
                return


def is_about_time(column: Profile) -> bool:
    """Whether the column holds times, by its values or, for an unknown format, by its name."""
    if not column.levels:
        return False
    if {*column.words} & _DATE or is_named(column.words, _CLOCK, words.UNIT | words.RECORD):
        return not column.is_flag
    is_label = column.is_number and ({*column.words} & words.ID or is_attribute(column))
    return column.is_time and not is_label


def guess_time(draft: ConfigDraft, columns: Sequence[Profile], ids: Sequence[Profile]) -> None:
    """Picks the event's time among the time `columns`, or asks which it is."""
    possible = [column for column in columns if not {*column.words} & words.OTHER_TIME]
    named = [column for column in possible if _is_event_time(column, ids)]
    best = [column for column in named if {*column.words} & _PREFERRED] or named
    if len(best) == 1:
        why = "by its name and values; add window_days: 30 to use recent days only"
        draft.guess(("source", "time"), best[0].name, why)
    elif possible:
        unknown_form = "also needs source.time_format, the pattern of its values"
        answers = [
            Answer(setting("source.time", column.name), "" if column.is_time else unknown_form)
            for column in possible
        ]
        none = Answer(ignoring(*(column.name for column in possible)), "none")
        draft.ask("Which column is the event's time?", [*answers, none])


def _is_event_time(column: Profile, ids: Sequence[Profile]) -> bool:
    """Whether name and values fit an event time. A created_at fixed per user or item doesn't."""
    if not (column.is_time and column.filled > 0.5):
        return False
    is_own = "created" in column.words and column.is_fixed_by(ids)
    return is_named(column.words, words.TIME, _BESIDE) and not is_own
