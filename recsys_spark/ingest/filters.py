"""Marks the (user, item) pairs that the filters remove. They are kept, as they count as seen.

`removed_by` is null on a pair that passes, and otherwise names the first filter that removed it.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Filters

BLOCKED_USERS = "blocked_users"
DAILY_CAP = "max_events_per_user_per_day"


def mark_capped(events: DataFrame, cap: int | None) -> DataFrame:
    """Adds `capped`: true on every event of a day on which its user has more than `cap`."""
    if cap is None:
        return events.withColumn("capped", F.lit(False))
    that_day = F.count_if("in_window").over(Window.partitionBy("user", "day"))
    return events.withColumn("capped", that_day > cap)


def mark_removed(pairs: DataFrame, filters: Filters, blocked: dict[str, DataFrame]) -> DataFrame:
    """Adds `removed_by`. Each filter runs once, in order, on what the earlier ones left."""
    pairs = pairs.withColumn("removed_by", F.lit(None).cast("string"))
    for side, ids in blocked.items():
        pairs = _remove_listed(pairs, ids, f"blocked_{side}s")
    pairs = _remove(
        pairs, F.col("events") == 0, F.when(F.col("capped") > 0, DAILY_CAP).otherwise("window")
    )
    kept = F.col("removed_by").isNull()
    if filters.min_users_per_item > 1:
        users = pairs.where(kept).groupBy("item").count()
        rare = users.where(F.col("count") < filters.min_users_per_item).select("item")
        pairs = _remove_listed(pairs, rare, "min_users_per_item")
    if filters.min_items_per_user > 1:
        items = F.count_if(kept).over(Window.partitionBy("user"))
        pairs = _remove(pairs, items < filters.min_items_per_user, F.lit("min_items_per_user"))
    return pairs


def _remove_listed(pairs: DataFrame, ids: DataFrame, name: str) -> DataFrame:
    joined = pairs.join(ids.withColumn("listed", F.lit(True)), ids.columns, "left")
    return _remove(joined, F.col("listed"), F.lit(name)).drop("listed")


def _remove(pairs: DataFrame, condition: Column, name: Column) -> DataFrame:
    return pairs.withColumn("removed_by", F.coalesce("removed_by", F.when(condition, name)))


def count_removals(
    pairs: DataFrame, filters: Filters, blocked: dict[str, DataFrame]
) -> dict[str, int]:
    """Counts the events and ratings that were kept, and that each active filter removed."""
    counts = {"events": 0, "ratings": 0}
    for name in (
        *filters.model_dump(exclude_defaults=True),
        *(f"blocked_{side}s" for side in blocked),
    ):
        counts |= {f"events_removed_by_{name}": 0, f"ratings_removed_by_{name}": 0}
    in_window = pairs.where(F.col("events") + F.col("capped") > 0)
    groups = in_window.groupBy("removed_by").agg(F.count("*"), F.sum("events"), F.sum("capped"))
    for name, size, events, capped in groups.collect():
        suffix = f"_removed_by_{name}" if name else ""
        counts[f"ratings{suffix}"] += size
        counts[f"events{suffix}"] += events
        if capped:
            counts[f"events_removed_by_{DAILY_CAP}"] += capped
    return counts
