"""Computes per-user statistics, to set the bounds on influence and find users who exceed them."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.bounds import Bounds, Histogram

_MEASURES = ("ratings", "strength", "largest")
_BINS_PER_DOUBLING = 16
_MOST_SAMPLED_USERS = 10_000  # matters only in fold-in; training samples under 200 users


def by_user(totals: DataFrame) -> DataFrame:
    """Aggregates `chunks.user_totals` by user.

    Columns: id, ratings, strength (the sum of sizes, excluding the largest), largest.
    """
    largest = F.max("largest")
    return totals.groupBy("id").agg(
        F.sum("ratings").alias("ratings"),
        (F.sum("strength") - largest).alias("strength"),
        largest.alias("largest"),
    )


def fit_bounds(users: DataFrame, stars: bool) -> tuple[Bounds, dict[str, float]]:
    """Returns the bounds, and the result of `shares_kept` for them.

    The driver collects a row for each histogram bin, a few thousand at most.
    """
    values = users.select(F.posexplode(F.array(*_MEASURES)).alias("measure", "value"))
    bin_ = F.floor(F.log2("value") * _BINS_PER_DOUBLING)
    binned = values.where("value > 0").groupBy("measure", bin_).agg(F.max("value"), F.count("*"))
    rows = np.array(sorted(binned.collect(), reverse=True))
    ratings, strength, largest = (
        Histogram(rows[rows[:, 0] == at, 2], rows[rows[:, 0] == at, 3]) for at in range(3)
    )
    bounds = Bounds.of(ratings, strength, largest, stars)
    beyond = ratings.at_rank(1) > bounds.most_ratings or strength.at_rank(1) > bounds.most_strength
    return bounds, shares_kept(users, bounds) if beyond else {}


def shares_kept(users: DataFrame, bounds: Bounds) -> dict[str, float]:
    """Returns the fraction of ratings to keep, by id of each user who must be sampled."""
    ratings, strength = F.col("ratings"), F.col("strength")
    beyond = users.where((ratings > bounds.most_ratings) | (strength > bounds.most_strength))
    rows = beyond.orderBy(F.desc("strength"), "id").limit(_MOST_SAMPLED_USERS).collect()
    shares = {row.id: bounds.share_kept(row.ratings, row.strength) for row in rows}
    return {user: share for user, share in shares.items() if share < 1}
