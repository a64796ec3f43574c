"""Reads a log of impressions and clicks, for the nightly job or for an experiment's analysis.

`read_rows` parses either log and gives each row a status, and `check_rejected` refuses a log with
too many unreadable rows. `read_impressions` uses both to read a range of days for the job.
"""

from collections import Counter
from collections.abc import Callable
from datetime import date
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import Window as WindowSpec
from pyspark.sql import functions as F

from recsys_spark.config.experiment import Experiment
from recsys_spark.config.impressions import Impressions
from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import InputError
from recsys_spark.ingest.events import event_kind
from recsys_spark.ingest.source import Window
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field
from recsys_spark.tables.failures import is_undecodable, not_decodable
from recsys_spark.tables.opening import open_table

KEY = "impressions.log"
SCHEMA = (
    "user string, item string, day date, position int, impressions double, clicks double, "
    "propensity double"
)

USED, _ANONYMOUS, _UNDECODABLE = "used", "without a user or a group", "undecodable"
_BAD_TIME = "with an unreadable time"
_IDS = "user", "item"
_NUMBERS = "clicks", "impressions", "position", "propensity"
_LAST_POSITION = 10_000

LogConfig = Impressions | Experiment


class Log(NamedTuple):
    rows: DataFrame  # in SCHEMA. Position and propensity may be null.
    days: dict[date, int]  # the number of rows of each day that has any
    rejected: int


def column_spec(config: LogConfig) -> ColumnSpec:
    names = _column_names(config)
    return ColumnSpec(
        {f"{_section(config)}.{key}": name for key, name in names.items()},
        numbers=[names[key] for key in _NUMBERS if key in names],
        times=[config.time] if config.time and not config.time_format else [],
        ids=[names[key] for key in _IDS if key in names],
        is_log=True,
        timed=bool(config.time),
    )


def _section(config: LogConfig) -> str:
    return "experiment" if isinstance(config, Experiment) else "impressions"


def _column_names(config: LogConfig) -> dict[str, str]:
    keys = {*_IDS, *_NUMBERS, "time", "group", "strategy"}
    return config.model_dump(include=keys, exclude_none=True)


def read_rows(spark: SparkSession, log: InputTable, config: LogConfig) -> DataFrame:
    """Parses a log. A row's `status` is USED, or else the reason to leave it out.

    The other columns are those of SCHEMA, `strategy`, `group`, and `group_name`, which is the group
    as the log spells it. A column that the config does not name is null.
    """
    table = open_table(spark, log, f"{_section(config)}.log", column_spec(config))
    fields = {key: Field(table, name) for key, name in _column_names(config).items()}

    def parsed(key: str, parse: Callable[[Field], Column], kind: str = "string") -> Column:
        return parse(fields[key]) if key in fields else F.lit(None).cast(kind)

    position = parsed("position", Field.number, "double")
    propensity = parsed("propensity", Field.number, "double")
    is_position = position.between(0, _LAST_POSITION) & (position == F.floor(position))
    columns = {
        "user": parsed("user", Field.id),
        "item": parsed("item", Field.id),
        "day": F.to_date(parsed("time", lambda field: field.time(config.time_format))),
        "position": F.when(is_position, position).cast("int"),
        "impressions": fields["impressions"].count() if config.impressions else F.lit(1.0),
        "clicks": fields["clicks"].count(),
        "propensity": F.when((propensity > 0) & (propensity <= 1), propensity),
        "strategy": parsed("strategy", event_kind),
        "group": parsed("group", event_kind),
        "group_name": parsed("group", Field.text),
    }
    rows = table.select(
        *(column.alias(name) for name, column in columns.items()),
        *(field.is_empty().alias(f"empty_{key}") for key, field in fields.items()),
        MALFORMED,
    )
    return rows.select(*columns, _status(config).alias("status"))


def _status(config: LogConfig) -> Column:
    """Returns the first reason that applies for leaving a row out, or else USED."""
    names = _column_names(config)
    user, item, group = F.col("user"), F.col("item"), F.col("group")
    status = F.when(F.col(MALFORMED).isNotNull(), "with the wrong number of fields")
    if isinstance(config, Experiment):
        lacks_group = F.lit(bool(config.group)) & (F.coalesce(group, F.lit("")) == "")
        status = status.when(user.isNull() | lacks_group, _ANONYMOUS)
    else:
        status = status.when(F.col("empty_user") | F.col("empty_item"), _ANONYMOUS)
        has_float_id = user.isNull() | item.isNull()
        status = status.when(has_float_id, "with an id that is a float and no whole number")
    status = status.when(
        is_undecodable(user) | is_undecodable(F.coalesce(item, group)), _UNDECODABLE
    )
    for key in ("clicks", "impressions"):
        status = status.when(F.col(key).isNull(), f"where {names.get(key)} is no count")
    status = status.when(F.lit(bool(config.time)) & F.col("day").isNull(), _BAD_TIME)
    may_be_empty = {
        "position": f"is no whole number from 0 to {_LAST_POSITION:,}",
        "propensity": "is not above 0 and at most 1",
    }
    for key, fault in may_be_empty.items():
        if key in names:
            is_invalid = ~F.col(f"empty_{key}") & F.col(key).isNull()
            status = status.when(is_invalid, f"where {names[key]} {fault}")
    return status.otherwise(USED)


def check_rejected(statuses: Counter[str], config: LogConfig) -> int:
    """Returns the number of unreadable rows, given each status's count, or raises if too many."""
    assert config.log
    section, is_experiment = _section(config), isinstance(config, Experiment)
    if _UNDECODABLE in statuses:
        subject = "The log" if is_experiment else "The impression log"
        raise not_decodable(subject, config.log, f"{section}.log")
    faults = Counter({key: size for key, size in statuses.items() if key not in (USED, _ANONYMOUS)})
    if faults.total() > config.max_rejected_share * (faults.total() + statuses[USED]):
        ((fault, size),) = faults.most_common(1)
        if fault == _BAD_TIME and not is_experiment:
            fault += "; impressions.time_format gives its pattern"
        raise InputError(
            f"{'The log' if is_experiment else KEY} has {size:,} rows {fault}. Fix them, or raise "
            f"{section}.max_rejected_share to leave them out."
        )
    return faults.total()


def read_impressions(spark: SparkSession, config: Impressions, window: Window) -> Log:
    """Reads the rows in the window, and skips those without a user or an item.

    The session must be in the source's time zone.
    """
    table = config.log.model_copy(update={"sql": config.log.sql and window.fill(config.log.sql)})
    rows = read_rows(spark, table, config).drop("strategy", "group", "group_name")
    rows = rows.where(window.holds(F.col("day")) | F.col("day").isNull())
    found = rows.groupBy("status", "day").agg(F.count("*"), F.count_if(is_lone_click())).collect()
    statuses = Counter[str]()
    for status, _, size, _ in found:
        statuses[status] += size
    rejected = check_rejected(statuses, config)
    days = {day: size for status, day, size, _ in found if status == USED}
    rows = rows.where(F.col("status") == USED).drop("status")
    has_lone_clicks = any(row[-1] for row in found)
    return Log(_with_lone_clicks(rows) if has_lone_clicks else rows, days, rejected)


def is_lone_click() -> Column:
    """Whether a row logs a click without an impression."""
    return (F.col("impressions") == 0) & (F.col("clicks") > 0)


def _with_lone_clicks(rows: DataFrame) -> DataFrame:
    """Spreads clicks that have rows of their own over that day's impressions of the same pair."""
    pair = WindowSpec.partitionBy("user", "item", "day")
    shown = F.sum("impressions").over(pair)
    lone = F.when(is_lone_click(), F.col("clicks")).otherwise(0)
    matched = F.col("clicks") - lone + F.sum(lone).over(pair) * F.col("impressions") / shown
    return rows.withColumn("clicks", F.when(shown > 0, matched).otherwise(F.col("clicks")))
