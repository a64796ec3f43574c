"""The scale of a star column: where its middle is, and whether its lowest value belongs to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.ingest.events import UNRATED, USED
from recsys_spark.kernels.bounds import STRAY_FACTOR, Histogram, reference_place

_QUANTILES = [(at + 0.5) / 200 for at in range(200)]
_STRAY_SHARE = 0.01
_FEWEST_ZEROS = 5
_FEWEST_USERS = 3


@dataclass(frozen=True)
class Scale:
    lowest: float  # the 1st and 99th percentiles, so that a stray -1 or 99 doesn't change them
    highest: float
    rows: int
    zeros: int
    negatives: int
    only_negative: float | None  # if all negative values are the same
    positives: Any  # evenly spaced quantiles of the positive values

    @classmethod
    def of(cls, events: DataFrame) -> "Scale":
        value = F.col("value")
        negative = F.when(value < 0, value)
        used = events.where(F.col("status") == USED)
        ends, rows, zeros, negatives, only_negative, positives = used.agg(
            F.percentile_approx(value, [_STRAY_SHARE, 1 - _STRAY_SHARE]),
            F.count("*"),
            F.count_if(value == 0),
            F.count(negative),
            F.when(F.min(negative) == F.max(negative), F.min(negative)),
            F.percentile_approx(F.when(value > 0, value), _QUANTILES),
        ).collect()[0]
        lowest, highest = ends or (0.0, 0.0)
        return cls(
            lowest, highest, rows, zeros, negatives, only_negative, np.array(positives or [])
        )

    @property
    def has_sentinel(self) -> bool:
        """Whether one negative value lies below a scale too long to be signed, as -1 below 1-5."""
        return self.only_negative is not None and self._has_levels and self.positives[-1] >= 4

    def share_below(self, stars: float) -> float:
        """Of the positive values."""
        return float(np.mean(self.positives < stars)) if len(self.positives) else 0.0

    def check_lowest_value(self, column: str) -> None:
        """Stops if 0, or a sentinel, may mean "not rated"."""
        if self.has_sentinel and self.lowest < 0:
            value, rows = self.only_negative, self.negatives
        elif self._zeros_stand_out:
            value, rows = 0.0, self.zeros
        else:
            return
        raise InputError(
            f"{column} is {value:g} on {rows / self.rows:.0%} of rows, which doesn't fit its stars "
            f"of {self.positives[0]:g} to {self.positives[-1]:g}. If {value:g} means not rated, "
            "set ratings.zero: unrated. If it is the worst rating, set ratings.zero: lowest."
        )

    @property
    def _has_levels(self) -> bool:
        return len(np.unique(self.positives)) >= 3

    @property
    def _zeros_stand_out(self) -> bool:
        """Raters favour a scale's ends, so zeros must be twice as common as its lowest third."""
        if self.lowest != 0 or not self._has_levels or self.zeros < _FEWEST_ZEROS:
            return False
        low = np.mean(self.positives <= max(self.positives[0], self.highest / 3))
        return bool(self.zeros > 2 * low * (self.rows - self.zeros - self.negatives))


def without_strays(events: DataFrame) -> DataFrame:
    """One or two users can neither stretch the scale nor make it signed, whatever their rows."""
    events = events.where(F.col("status") == USED)
    users = events.groupBy("user").agg(
        F.max(F.abs("value")).alias("size"), F.min("value").alias("low")
    )
    sizes = users.groupBy(F.floor(F.log2("size") * 16)).agg(
        F.max("size"), F.count("*"), F.count_if(F.col("low") < 0)
    )
    rows = sorted((row[1:] for row in sizes.collect()), reverse=True)  # a row for each narrow bin
    if not rows:
        return events
    tops, counts, negative = np.array(rows).T
    place = min(reference_place(int(counts[tops > 0].sum())), _FEWEST_USERS)
    top = STRAY_FACTOR * Histogram(tops, counts).at_place(place)
    return events.where(F.col("value").between(-top if negative.sum() >= place else 0, top))


def without_negative_stars(events: DataFrame) -> DataFrame:
    """The events, with each negative value taken as not rated."""
    unrated = (F.col("status") == USED) & (F.col("value") < 0)
    return events.withColumn("status", F.when(unrated, UNRATED).otherwise(F.col("status")))
