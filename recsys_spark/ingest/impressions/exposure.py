"""Sums the impression log for each user and item, and from those sums for each item or user.

An exposure is a number of impressions, each weighted by how much its position is looked at.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.shown import MOST_FROM_A_PAIR
from recsys_spark.ingest.impressions.positions import examination_column
from recsys_spark.ingest.source import Window


def pair_sums(
    log: DataFrame, days: Window, examination: dict[int, float], half_life_days: float | None
) -> DataFrame:
    """Returns the sums of those days, faded to the last. Columns: user, item, exposure, clicks.

    A pair has at most one click for each impression, or one in all if it has no impression.
    """
    age = F.datediff(F.lit(days.end), "day")
    decay = F.pow(0.5, age / half_life_days) if half_life_days else F.lit(1.0)
    shown = F.col("impressions") * decay
    most_clicks = F.greatest(F.sum(shown), F.max(decay))
    pairs = log.where(days.holds(F.col("day"))).groupBy("user", "item")
    return pairs.agg(
        F.sum(shown * examination_column(examination)).cast("float").alias("exposure"),
        F.least(F.sum(F.col("clicks") * decay), most_clicks).cast("float").alias("clicks"),
    )


def bounded_sums() -> list[Column]:
    """The sums of pairs' exposure and clicks, with a limit on what each pair adds."""
    scale = MOST_FROM_A_PAIR / F.greatest("exposure", "clicks", F.lit(MOST_FROM_A_PAIR))
    return [F.sum(F.col(name) * scale).alias(name) for name in ("exposure", "clicks")]
