"""Aggregates events into one rating per user and item."""

import math
from datetime import date

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Ratings
from recsys_spark.errors import InputError
from recsys_spark.ingest.stars import Scale, without_strays

_MOST_DISLIKES = 0.7


def to_pairs(events: DataFrame, ratings: Ratings, end: date, neutral: float) -> DataFrame:
    """Aggregates the events of each (user, item) pair.

    Columns: user, item, rating, time and day (of the last counted event), events (how many counted)
    and capped (how many the daily cap removed). A pair with no counted event has a null rating, and
    is kept because it was seen.
    """
    in_window = F.col("in_window")
    counts = in_window & ~F.col("capped")
    value = _stars if ratings.column else _sum
    pairs = events.groupBy("user", "item").agg(
        value(counts, _decay(ratings, end), neutral).alias("value"),
        F.max(F.when(counts, F.col("time"))).alias("time"),
        F.count_if(counts).alias("events"),
        F.count_if(in_window & F.col("capped")).alias("capped"),
    )
    rating = transformed(F.col("value"), ratings).alias("rating")
    day = F.to_date("time").alias("day")
    return pairs.select("user", "item", rating, "time", day, "events", "capped")


def transformed(value: Column, ratings: Ratings) -> Column:
    """Turns a pair's value into its float rating, by a signed log2(1 + |x|) if configured."""
    if ratings.takes_log:
        value = F.signum(value) * F.log1p(F.abs(value)) / math.log(2)
    return value.cast("float")


def as_rating(value: float, ratings: Ratings) -> float:
    """Does what `transformed` does, for a Python number."""
    if ratings.takes_log:
        value = math.copysign(math.log1p(abs(value)), value) / math.log(2)
    return float(np.float32(value))


def _decay(ratings: Ratings, end: date) -> Column:
    if not ratings.half_life_days:
        return F.lit(1.0)
    return F.pow(0.5, F.datediff(F.lit(end), "day") / ratings.half_life_days)


def _sum(counts: Column, decay: Column, _: float) -> Column:
    value = F.when(counts, F.col("value") * decay)
    # A purchase and its returns must cancel exactly: a rounding error could train as a like.
    cancels = F.abs(F.sum(value)) < 1e-12 * F.sum(F.abs(value))
    return F.when(cancels, 0.0).otherwise(F.sum(value))


def _stars(counts: Column, decay: Column, neutral: float) -> Column:
    """Takes the latest stars, the higher on a tie, or the mean if there are no times.

    Decay moves old stars towards `neutral`.
    """
    value = F.when(counts, neutral + (F.col("value") - neutral) * decay)
    latest = F.max(
        F.when(counts & F.col("time").isNotNull(), F.struct("time", value.alias("stars")))
    )
    return F.coalesce(latest["stars"], F.avg(value))


def neutral_stars(events: DataFrame, ratings: Ratings, implicit: bool) -> float:
    """Returns the star value that separates dislikes from likes.

    Unless configured, it is half of the scale's top, or 0 on a signed scale. Raises InputError if
    the column looks like a count, or if its lowest value may mean "not rated".
    """
    if not ratings.column or (ratings.neutral is not None and ratings.zero):
        return ratings.neutral or 0.0
    scale, neutral = Scale.of(without_strays(events)), ratings.neutral
    if neutral is None:
        neutral = 0.0 if scale.lowest < 0 else scale.highest / 2
        if implicit and (dislikes := scale.share_below(neutral)) > _MOST_DISLIKES:
            raise InputError(
                f"ratings.column runs from {scale.lowest:g} to {scale.highest:g}, and "
                f"{dislikes:.0%} of it would train as dislikes. If it is a count, use "
                f"ratings.weights: {{{ratings.column}: 1}}. If it is stars, set ratings.neutral "
                "to the value between dislike and liking."
            )
    if not ratings.zero:
        scale.check_lowest_value(ratings.column)
    return neutral
