"""Reads the impression log for a range of days, and refuses one with too many unreadable rows."""

from collections import Counter
from datetime import date
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import Window as WindowSpec
from pyspark.sql import functions as F

from recsys_spark.config.impressions import Impressions
from recsys_spark.errors import InputError
from recsys_spark.ingest.source import Window
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field
from recsys_spark.tables.failures import is_undecodable, not_decodable
from recsys_spark.tables.opening import open_table

KEY = "impressions.log"
SCHEMA = (
    "user string, item string, day date, position int, impressions double, clicks double, "
    "propensity double"
)

_USED, _SKIPPED, _UNDECODABLE = "used", "skipped", "undecodable"
_LAST_POSITION = 10_000


class Log(NamedTuple):
    rows: DataFrame  # in SCHEMA. Position and propensity may be null.
    days: dict[date, int]  # the number of rows of each day that has any
    rejected: int


def column_spec(config: Impressions) -> ColumnSpec:
    numbers = ("clicks", "impressions", "position", "propensity")
    names = config.model_dump(include={"user", "item", "time", *numbers}, exclude_none=True)
    return ColumnSpec(
        {f"impressions.{key}": name for key, name in names.items()},
        numbers=[names[key] for key in numbers if key in names],
        times=[] if config.time_format else [config.time],
        ids=[config.user, config.item],
        is_log=True,
        timed=True,
    )


def read_impressions(spark: SparkSession, config: Impressions, window: Window) -> Log:
    """The session must be in the source's time zone. Rows without a user or an item are skipped."""
    table = config.log.model_copy(update={"sql": config.log.sql and window.fill(config.log.sql)})
    rows = _parsed(open_table(spark, table, KEY, column_spec(config)), config)
    rows = rows.where(window.holds(F.col("day")) | F.col("day").isNull())
    found = rows.groupBy("status", "day").agg(F.count("*"), F.count_if(_is_lone_click())).collect()
    days, faults = dict[date, int](), Counter[str]()
    for status, day, size, _ in found:
        if status == _USED:
            days[day] = size
        elif status != _SKIPPED:
            faults[status] += size
    if _UNDECODABLE in faults:
        raise not_decodable("The impression log", config.log, KEY)
    if faults.total() > config.max_rejected_share * (faults.total() + sum(days.values())):
        ((fault, size),) = faults.most_common(1)
        raise InputError(
            f"{KEY} has {size:,} rows {fault}. Mend them, or raise "
            "impressions.max_rejected_share to leave them out."
        )
    rows = rows.where(F.col("status") == _USED).drop("status")
    has_lone_clicks = any(row[-1] for row in found)
    return Log(_with_lone_clicks(rows) if has_lone_clicks else rows, days, faults.total())


def _is_lone_click() -> Column:
    return (F.col("impressions") == 0) & (F.col("clicks") > 0)


def _with_lone_clicks(rows: DataFrame) -> DataFrame:
    """Spreads clicks that have rows of their own over that day's impressions of the same pair."""
    pair = WindowSpec.partitionBy("user", "item", "day")
    shown = F.sum("impressions").over(pair)
    lone = F.when(_is_lone_click(), F.col("clicks")).otherwise(0)
    matched = F.col("clicks") - lone + F.sum(lone).over(pair) * F.col("impressions") / shown
    return rows.withColumn("clicks", F.when(shown > 0, matched).otherwise(F.col("clicks")))


def _parsed(table: DataFrame, config: Impressions) -> DataFrame:
    user, item = Field(table, config.user), Field(table, config.item)

    def optional(name: str | None) -> tuple[Column, Column]:
        """Returns the column's number, and whether it has any value."""
        if not name:
            return F.lit(None).cast("double"), F.lit(False)
        return Field(table, name).number(), ~Field(table, name).is_empty()

    position, has_position = optional(config.position)
    propensity, has_propensity = optional(config.propensity)
    is_position = position.between(0, _LAST_POSITION) & (position == F.floor(position))
    shown = Field(table, config.impressions).count() if config.impressions else F.lit(1.0)
    rows = table.select(
        *(user.id().alias("user"), item.id().alias("item")),
        F.to_date(Field(table, config.time).time(config.time_format)).alias("day"),
        F.when(is_position, position).cast("int").alias("position"),
        *(shown.alias("impressions"), Field(table, config.clicks).count().alias("clicks")),
        F.when((propensity > 0) & (propensity <= 1), propensity).alias("propensity"),
        *(has_position.alias("has_position"), has_propensity.alias("has_propensity")),
        (user.is_empty() | item.is_empty()).alias("anonymous"),
        F.col(MALFORMED).isNotNull().alias("malformed"),
    )
    return rows.select(*rows.columns[:7], _status(config).alias("status"))


def _status(config: Impressions) -> Column:
    def lacks(name: str) -> Column:
        return F.col(name).isNull()

    return (
        F.when(F.col("malformed"), "with the wrong number of fields")
        .when(F.col("anonymous"), _SKIPPED)
        .when(lacks("user") | lacks("item"), "with an id that is a float and no whole number")
        .when(is_undecodable(F.col("user")) | is_undecodable(F.col("item")), _UNDECODABLE)
        .when(lacks("day"), "with an unreadable time; impressions.time_format gives its pattern")
        .when(lacks("clicks"), f"where {config.clicks} is no count")
        .when(lacks("impressions"), f"where {config.impressions} is no count")
        .when(
            F.col("has_position") & lacks("position"),
            f"where {config.position} is no whole number from 0 to {_LAST_POSITION:,}",
        )
        .when(
            F.col("has_propensity") & lacks("propensity"),
            f"where {config.propensity} is not above 0 and at most 1",
        )
        .otherwise(_USED)
    )
