"""Reads an experiment's impression and click log, and counts the unusable rows by reason."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.experiment import Experiment
from recsys_spark.engine.spark.run_settings import use_time_zone
from recsys_spark.errors import ConfigError, InputError, suggest
from recsys_spark.experiments.assignment import in_treatment
from recsys_spark.experiments.drafting import TEAMS, UNOPPOSED
from recsys_spark.ingest.events import kind_of
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field, folded
from recsys_spark.tables.failures import is_undecodable, not_decodable
from recsys_spark.tables.opening import open_table

_KEY = "experiment.log"
_USED, _ANONYMOUS, _UNDECODABLE = "used", "without a user or a group", "undecodable"
_OTHER_GROUP = "of another group"
_MOST_GROUPS = 20


@dataclass(frozen=True)
class ClickLog:
    rows: DataFrame  # user, treated (by its label), day, strategy, clicks, impressions
    treatment: str  # the treatment group's name
    rows_read: int
    rows_left_out: dict[str, int]
    odd_rows: dict[str, int]  # counts of rows that are used but deserve a warning


def read_click_log(spark: SparkSession, config: Experiment) -> ClickLog:
    rows = _parsed(spark, config)
    label = F.when(F.col("status") == _USED, F.col("label")).alias("label")
    odd = (F.count_if((F.col("status") == _USED) & each) for each in _oddities(config).values())
    row_counts = rows.groupBy("status", label).agg(F.count("*"), F.min("written"), *odd).take(1000)
    left_out = {status: size for status, _, size, *_ in row_counts if status != _USED}
    names = {
        label: written.strip() for status, label, _, written, *_ in row_counts if status == _USED
    }
    used = {label: size for status, label, size, *_ in row_counts if status == _USED}
    odd_rows = {
        why: sum(row[4 + at] for row in row_counts) for at, why in enumerate(_oddities(config))
    }
    _check_readable(left_out, sum(used.values()), config)
    treatment = _treatment_of(names, config)
    both = [folded(config.control), folded(treatment)]
    rows_read = sum(used.values()) + sum(left_out.values())
    if others := sum(size for label, size in used.items() if label not in both):
        left_out[_OTHER_GROUP] = others
    rows = rows.where((F.col("status") == _USED) & F.col("label").isin(both))
    treated = (F.col("label") == both[1]).alias("treated")
    columns = "day", "strategy", "clicks", "impressions"
    return ClickLog(
        rows.select("user", treated, *columns), treatment, rows_read, left_out, odd_rows
    )


def _oddities(config: Experiment) -> dict[str, Column]:
    unknown = ~F.coalesce("strategy", F.lit("")).isin(*TEAMS, UNOPPOSED)
    unshown = (F.col("clicks") > 0) & (F.col("impressions") == 0)
    return {
        "with clicks but no impression count toward their user's other impressions": unshown,
        "with a strategy other than old, new and fill are no part of the items' comparison": (
            F.lit(bool(config.strategy)) & unknown
        ),
    }


def _open(spark: SparkSession, config: Experiment) -> DataFrame:
    assert config.log
    if not (config.group or config.salt):
        raise ConfigError("experiment.group is missing. Name the log's column of groups.")
    if (config.start or config.swap) and not config.time:
        raise ConfigError("experiment.start and swap need experiment.time, the column of times.")
    use_time_zone(spark, config.timezone)
    names = config.model_dump(
        include={"user", "group", "clicks", "impressions", "strategy", "time"}
    )
    wanted = ColumnSpec(
        {f"experiment.{key}": name for key, name in names.items() if name},
        numbers=[name for name in (config.clicks, config.impressions) if name],
        times=[config.time] if config.time and not config.time_format else [],
        ids=[config.user],
        is_log=True,
        timed=bool(config.time),
    )
    return open_table(spark, config.log, _KEY, wanted)


def _parsed(spark: SparkSession, config: Experiment) -> DataFrame:
    table, nothing = _open(spark, config), F.lit(None).cast("string")
    user = Field(table, config.user)
    if config.group:
        written, label = Field(table, config.group).text(), kind_of(Field(table, config.group))
    else:
        treated = in_treatment(user.id(), str(config.salt), config.treatment_share)
        written = F.when(treated, config.treatment_name).otherwise(config.control)
        label = F.lower(F.trim(written))

    shown = Field(table, config.impressions).count() if config.impressions else F.lit(1.0)
    time = Field(table, config.time).time(config.time_format) if config.time else nothing
    rows = table.select(
        user.id().alias("user"),
        *(written.alias("written"), label.alias("label"), F.to_date(time).alias("day")),
        (kind_of(Field(table, config.strategy)) if config.strategy else nothing).alias("strategy"),
        Field(table, config.clicks).count().alias("clicks"),
        shown.alias("impressions"),
        F.col(MALFORMED).isNotNull().alias("malformed"),
    )
    status = (
        F.when(F.col("malformed"), "with the wrong number of fields")
        .when(F.col("user").isNull() | (F.coalesce("label", F.lit("")) == ""), _ANONYMOUS)
        .when(is_undecodable(F.col("user")) | is_undecodable(F.col("label")), _UNDECODABLE)
        .when(F.col("clicks").isNull(), f"where {config.clicks} is no count")
        .when(F.col("impressions").isNull(), f"where {config.impressions} is no count")
        .when(F.lit(bool(config.time)) & F.col("day").isNull(), "with an unreadable time")
        .otherwise(_USED)
    )
    return rows.withColumn("status", status)


def _check_readable(left_out: dict[str, int], used: int, config: Experiment) -> None:
    assert config.log
    if _UNDECODABLE in left_out:
        raise not_decodable("The log", config.log, _KEY)
    faults = {status: size for status, size in left_out.items() if status != _ANONYMOUS}
    if sum(faults.values()) > config.max_rejected_share * (sum(faults.values()) + used):
        worst = max(faults, key=faults.__getitem__)
        raise InputError(
            f"The log has {faults[worst]:,} rows {worst}. Mend them, or raise "
            "experiment.max_rejected_share to leave them out."
        )
    if not used:
        raise InputError("The log has no row with a user and a group. Check experiment.log.")


def _treatment_of(names: dict[str, str], config: Experiment) -> str:
    if len(names) > _MOST_GROUPS:
        raise InputError(
            f"experiment.group has over {_MOST_GROUPS} values. Is it the right column?"
        )
    found = f"The log's groups are: {', '.join(name[:40] for name in sorted(names.values()))}."
    for key, name in (("control", config.control), ("treatment", config.treatment)):
        if name and folded(name) not in names:
            hint = suggest(name, names.values())
            raise InputError(f"experiment.{key}: no row is of '{name}'.{hint} {found}")
    others = [name for label, name in names.items() if label != folded(config.control)]
    if not config.treatment and len(others) > 1:
        raise InputError(f"{found} Name the one to compare in experiment.treatment.")
    return config.treatment or (others[0] if others else config.treatment_name)
