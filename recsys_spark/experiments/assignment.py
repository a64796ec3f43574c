"""Assigns users to an experiment's groups, and finds those groups in its click log."""

from collections import Counter
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.experiment import Experiment
from recsys_spark.engine.spark.run_settings import use_time_zone
from recsys_spark.errors import ConfigError, InputError, suggest
from recsys_spark.experiments.drafting import TEAMS, UNOPPOSED
from recsys_spark.ingest.impressions.log import USED, check_rejected, is_lone_click, read_rows
from recsys_spark.tables.columns import folded

_LONE_CLICKS = "with clicks but no impression count toward their user's other impressions"
_UNKNOWN_STRATEGY = (
    "with a strategy other than old, new and fill are no part of the items' comparison"
)
_MOST_GROUPS = 20


class GroupedLog(NamedTuple):
    rows: DataFrame  # user, treated (by its label), day, strategy, clicks, impressions
    treatment: str  # the treatment group's name
    rows_read: int
    rows_left_out: dict[str, int]
    odd_rows: dict[str, int]  # counts of rows that are used but deserve a warning


def in_treatment(user: Column, salt: str, share: float) -> Column:
    """Assigns users by a salted hash. Other systems compute it too, so it must not change."""
    digest = F.sha2(F.concat(F.lit(f"{salt}:"), user), 256)
    return F.conv(F.substring(digest, 1, 8), 16, 10).cast("long") < share * 2**32


def read_groups(spark: SparkSession, config: Experiment) -> GroupedLog:
    """Returns the usable rows of the two groups, with counts of the other rows by reason."""
    rows, is_used = _rows_with_groups(spark, config), F.col("status") == USED
    is_unknown = ~F.coalesce("strategy", F.lit("")).isin(*TEAMS, UNOPPOSED)
    oddities = {
        _LONE_CLICKS: is_lone_click(),
        _UNKNOWN_STRATEGY: F.lit(bool(config.strategy)) & is_unknown,
    }
    odd_counts = (F.count_if(is_used & each) for each in oddities.values())
    by_group = rows.groupBy("status", F.when(is_used, F.col("group")))
    counts = by_group.agg(F.count("*"), F.min("group_name"), *odd_counts).take(1000)
    statuses, group_sizes, names = Counter[str](), {}, {}
    for status, group, size, name, *_ in counts:
        statuses[status] += size
        if status == USED:
            group_sizes[group], names[group] = size, name.strip()
    check_rejected(statuses, config)
    if not names:
        raise InputError("The log has no row with a user and a group. Check experiment.log.")
    treatment = _find_treatment(names, config)
    both = [folded(config.control), folded(treatment)]
    left_out = {status: size for status, size in statuses.items() if status != USED}
    if others := sum(size for group, size in group_sizes.items() if group not in both):
        left_out["of another group"] = others
    odd_rows = {why: sum(row[4 + at] for row in counts) for at, why in enumerate(oddities)}
    treated = (F.col("group") == both[1]).alias("treated")
    rows = rows.where(is_used & F.col("group").isin(both))
    rows = rows.select("user", treated, "day", "strategy", "clicks", "impressions")
    return GroupedLog(rows, treatment, statuses.total(), left_out, odd_rows)


def _rows_with_groups(spark: SparkSession, config: Experiment) -> DataFrame:
    """Reads the log. If it has no column of groups, they are computed from the salt."""
    assert config.log
    if not (config.group or config.salt):
        raise ConfigError("experiment.group is missing. Name the log's column of groups.")
    if (config.start or config.swap) and not config.time:
        raise ConfigError("experiment.start and swap need experiment.time, the column of times.")
    use_time_zone(spark, config.timezone)
    rows = read_rows(spark, config.log, config)
    if config.group:
        return rows
    treated = in_treatment(F.col("user"), str(config.salt), config.treatment_share)
    name = F.when(treated, config.treatment_name).otherwise(config.control)
    return rows.withColumns({"group_name": name, "group": F.lower(F.trim(name))})


def _find_treatment(names: dict[str, str], config: Experiment) -> str:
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
