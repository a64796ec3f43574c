"""Sums the impression log for each user and item, and estimates the effect of positions.

An exposure is a number of impressions, each weighted by how much its position is looked at.
In it, expected clicks are impressions x the position's examination x the item's appeal. Fitting
both keeps a position from getting the credit for the better items that are put there.
"""

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.shown import MOST_FROM_A_PAIR
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.ingest.source import Window
from recsys_spark.kernels.arrays import Doubles, Longs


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


_MOST_CELLS = 1_000_000  # pairs of an item and a position that the driver collects
_ROUNDS = 30
_PRIOR_CLICKS = 1.0


def estimate_examination(log: DataFrame) -> dict[int, float]:
    """Returns each position's examination, scaled so that the average impression has 1."""
    cells = log.dropna(subset="position").groupBy("item", "position").sum("impressions", "clicks")
    cells = cells.toDF("item", "position", "impressions", "clicks").where("impressions > 0")
    found = from_frame(
        cells.orderBy(F.desc("impressions"), "item", "position").limit(_MOST_CELLS)
    ).collect()
    if not found:
        return {}
    positions, numbers = np.unique(found["position"].to_numpy(), return_inverse=True)
    items = found["item"].dictionary_encode().indices.to_numpy()
    shown, clicks = found["impressions"].to_numpy(), found["clicks"].to_numpy()
    fitted = fit_examination(items, numbers, shown, np.minimum(clicks, shown))
    return dict(zip(positions.tolist(), fitted.round(4).tolist(), strict=True))


def fit_examination(items: Longs, positions: Longs, shown: Doubles, clicks: Doubles) -> Doubles:
    """Fits examination and appeal in turn, from a row for each item and position index."""
    expected = shown * clicks.sum() / shown.sum()

    def rates(groups: Longs, others: Doubles) -> Doubles:
        sums = (np.bincount(groups, each) + _PRIOR_CLICKS for each in (clicks, expected * others))
        return np.divide(*sums)

    examination = np.ones(positions.max() + 1)
    for _ in range(_ROUNDS):
        examination = rates(positions, rates(items, examination[positions])[items])
        examination /= np.average(examination[positions], weights=shown)
    return examination


def examination_column(examination: dict[int, float]) -> Column:
    """Returns the examination of each row's `position`, or 1 if that is unknown."""
    if not examination:
        return F.lit(1.0)
    cells = ", ".join(f"{position}, {value}D" for position, value in examination.items())
    return F.expr(f"coalesce(try_element_at(map({cells}), position), 1D)")
