"""Analyses an experiment: aggregates the click log by user, and compares the groups."""

from dataclasses import asdict
from datetime import date
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.experiment import Experiment
from recsys_spark.engine.spark.caching import cached
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import InputError
from recsys_spark.experiments import moments, verdict
from recsys_spark.experiments.assignment import GroupedLog, read_groups
from recsys_spark.experiments.moments import CELLS, PERIODS, Moments
from recsys_spark.experiments.statistics import compare_all, sizes_p_value
from recsys_spark.tables.failures import explaining_read_failures

_IN_BOTH, _TOO_MANY_CLICKS = "in_both_groups", "more_clicks_than_impressions"
# The headline is the first of these that can be tested.
_MAIN = ["both_periods", "treatment_vs_control", "after_swap"]
_MOST_DAYS = 3650


def analyse(spark: SparkSession, config: Experiment) -> dict[str, Any]:
    """Returns the experiment's result, as `--json` prints it."""
    with explaining_read_failures():
        log = read_groups(spark, config)
        rows = log.rows.withColumn("period", _period(config))
        with cached(_by_user(rows)) as labelled:
            follow = _labels_follow_the_strategy(labelled) if config.swap else False
            users = _assign_groups(labelled, bool(follow))
            counts = F.count("*"), F.count_if("launched"), F.count_if("off_plan")
            row_counts = users.groupBy("fault", "treated").agg(*counts).collect()
            users = users.where(F.col("fault").isNull())
            groups, daily = _moments(users), _daily(rows, users) if config.time else []
    names = config.control, log.treatment
    result = _result(log, dict(zip(names, groups, strict=True)), config)
    result |= _counts(row_counts, names, config)
    result |= {
        "labels_follow_the_strategy": follow,
        "daily": [row | {"group": names[row["group"]]} for row in daily],
    }
    warnings = verdict.warnings(result, config)
    return {"verdict": verdict.sentence(result, config), "warnings": warnings} | result


def _result(log: GroupedLog, groups: dict[str, Moments], config: Experiment) -> dict[str, Any]:
    comparisons = {name: asdict(each) for name, each in compare_all(*groups.values()).items()}
    wanted = ["new_vs_old_items"] * config.interleave + _MAIN
    testable = (name for name in wanted if comparisons.get(name, {}).get("p_value") is not None)
    main = next(testable, "treatment_vs_control")
    headline = {
        key: comparisons.get(main, {}).get(key) for key in ("p_value", "lift", "low", "high")
    }
    return headline | {
        "main": main,
        "groups": {
            name: {
                "users": group.users("first"),
                "impressions": group.impressions("first"),
                "clicks": group.clicks("first"),
                "ctr": group.rate("first") if group.impressions("first") else None,
            }
            for name, group in groups.items()
        },
        "comparisons": comparisons,
        "rows_read": log.rows_read,
        "rows_left_out": log.rows_left_out,
        "odd_rows": {why: size for why, size in log.odd_rows.items() if size},
    }


def _counts(row_counts: list[Row], names: tuple[str, str], config: Experiment) -> dict[str, Any]:
    """Returns the group sizes with their test, and the counts of excluded and off-plan users.

    Each row has a fault, whether treated, and the number of users: in all, seen after launch, and
    served off plan.
    """
    faults = {
        name: sum(size for fault, _, size, *_ in row_counts if fault == name)
        for name in (_IN_BOTH, _TOO_MANY_CLICKS)
    }
    control, treatment = (
        sum(size for fault, treated, _, size, _ in row_counts if not fault and treated == at)
        for at in (0, 1)
    )
    if faults[_TOO_MANY_CLICKS] > control + treatment:
        raise InputError(
            f"Most users have more clicks than impressions. Check that '{config.clicks}' holds "
            "clicks, and that experiment.impressions names the column of impressions."
        )
    share = config.treatment_share
    p_value = sizes_p_value(control, treatment, share) if control + treatment else None
    users = {names[0]: control, names[1]: treatment}
    sizes = {"users": users, "treatment_share": share, "p_value": p_value}
    return {
        "sizes": sizes,
        "users_left_out": faults,
        "users_off_plan": sum(row[-1] for row in row_counts),
    }


def _period(config: Experiment) -> Column:
    def since(day: date | None, otherwise: bool) -> Column:
        return F.col("day") >= F.lit(day) if day else F.lit(otherwise)

    started = F.when(since(config.start, True), "first").otherwise("before")
    return F.when(since(config.swap, False), "swapped").otherwise(started)


def _by_user(rows: DataFrame) -> DataFrame:
    """Aggregates the log to a row for each user.

    Each period has columns for clicks and impressions, in total and by strategy, and for the lowest
    and highest group label.
    """
    clicks, shown = F.col("clicks"), F.col("impressions")
    # A click may be logged in its own row with no impression. Those are checked by user totals.
    parts = [F.max((clicks > shown) & (shown > 0)).alias("overclicked")]
    for period in PERIODS:
        now = F.col("period") == period
        label = F.when(now, F.col("treated").cast("int"))
        parts += [F.min(label).alias(f"low_{period}"), F.max(label).alias(f"high_{period}")]
        cells = {f"{name}_{period}": now & (F.col("strategy") == name) for name in ("new", "old")}
        for cell, within in (cells | {period: now}).items():
            for what in ("clicks", "impressions"):
                parts.append(
                    F.sum(F.when(within, F.col(what)).otherwise(0.0)).alias(f"{what}_{cell}")
                )
    return rows.groupBy("user").agg(*parts)


def _labels_follow_the_strategy(users: DataFrame) -> bool | None:
    """Whether the log's group labels flip at the swap. None if no user is in both periods.

    Our exports keep a user's label, but other systems may relabel everyone.
    """
    changed = F.col("low_first") != F.col("low_swapped")
    share = users.agg(F.avg(changed.cast("int"))).collect()[0][0]
    if share is None:
        return None
    if 0.25 < share < 0.75:
        raise InputError(
            f"{share:.0%} of users have another group after experiment.swap, where none or all "
            "should. Check that date, and that the salt stayed the same."
        )
    return share > 0.5


def _assign_groups(users: DataFrame, follow: bool) -> DataFrame:
    """Gives each user one group, and flags inconsistent users.

    Columns: user, treated (before the swap), fault (why the user is left out), launched (seen after
    launch), off_plan (saw new items while untreated), and `moments.COLUMNS`.
    """
    swapped = (F.col(f"{end}_swapped") for end in ("low", "high"))
    labels = [
        F.col("low_first"),
        F.col("high_first"),
        *(1 - each if follow else each for each in swapped),
    ]
    # Before launch all users may share one label, so it counts only if there is no later one.
    launched, before = F.greatest(*labels).isNotNull(), (F.col("low_before"), F.col("high_before"))
    labels += [F.when(~launched, each) for each in before]
    treated = F.greatest(*labels) == 1
    untreated_new = F.when(treated, F.col("impressions_new_swapped")).otherwise(
        F.col("impressions_new_first")
    )
    off_plan = untreated_new + F.col("impressions_new_before") > 0
    overclicked = (F.col(f"clicks_{period}") > F.col(f"impressions_{period}") for period in PERIODS)
    fault = F.when(F.least(*labels) != F.greatest(*labels), _IN_BOTH)
    fault = fault.when(F.greatest("overclicked", *overclicked), _TOO_MANY_CLICKS)

    def cell(what: str, name: str) -> Column:
        if name in PERIODS:
            return F.col(f"{what}_{name}")
        first, swapped = (F.col(f"{what}_{name}_{period}") for period in PERIODS[1:])
        return F.when(treated, first).otherwise(swapped).alias(f"{what}_{name}")

    cells = (cell(what, name) for name in CELLS for what in ("clicks", "impressions"))
    marks = {"treated": treated, "fault": fault, "launched": launched, "off_plan": off_plan}
    return users.select("user", *(mark.alias(name) for name, mark in marks.items()), *cells)


def _moments(users: DataFrame) -> list[Moments]:
    """Returns the control's and the treatment's moments, collecting one pair per partition."""
    batches = from_frame(users.drop("user")).partitions()
    parts = batches.map_partitions(lambda _, cells: [moments.sum_by_group(cells)]).collect()
    return [reduce(Moments.plus, (part[at] for part in parts), Moments.empty()) for at in (0, 1)]


def _daily(rows: DataFrame, users: DataFrame) -> list[dict[str, Any]]:
    joined = rows.drop("treated").join(users.select("user", "treated"), "user", "inner")
    days = joined.groupBy("day", "treated").agg(F.sum("clicks"), F.sum("impressions"))
    return [
        {"day": str(day), "group": treated, "impressions": shown, "ctr": clicks / shown}
        for day, treated, clicks, shown in sorted(days.orderBy(F.desc("day")).take(2 * _MOST_DAYS))
        if shown
    ]
