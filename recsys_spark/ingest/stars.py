"""Analyses a star column's scale: its range, and whether its lowest value means "not rated"."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.statuses import UNRATED, USED
from recsys_spark.errors import InputError
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.kernels.bounds import STRAY_FACTOR, Histogram, reference_rank

_QUANTILES = [(at + 0.5) / 200 for at in range(200)]
_STRAY_SHARE = 0.01
_FEWEST_ZEROS = 5
_FEWEST_USERS = 3


@dataclass(frozen=True)
class Scale:
    """Summary statistics of the stars of the used events."""

    lowest: float  # the 1st and 99th percentiles, so that a stray -1 or 99 doesn't change them
    highest: float
    rows: int
    zeros: int
    negatives: int
    only_negative: float | None  # the negative value, if there is only one
    positives: Doubles  # evenly spaced quantiles of the positive values

    @classmethod
    def from_events(cls, events: DataFrame) -> "Scale":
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
        """Whether a lone negative value is a marker rather than a rating, as -1 beside 1-5."""
        return self.only_negative is not None and self._has_levels and self.positives[-1] >= 4

    def share_below(self, stars: float) -> float:
        """Returns the share of the positive values that are below `stars`."""
        return float(np.mean(self.positives < stars)) if len(self.positives) else 0.0

    def check_lowest_value(self, column: str) -> None:
        """Raises InputError if 0, or a lone negative value, may mean "not rated"."""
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
        """Whether zeros are over twice as common as the lowest third of the positive scale.

        The margin is there because raters favour a scale's ends.
        """
        if self.lowest != 0 or not self._has_levels or self.zeros < _FEWEST_ZEROS:
            return False
        low = np.mean(self.positives <= max(self.positives[0], self.highest / 3))
        return bool(self.zeros > 2 * low * (self.rows - self.zeros - self.negatives))


def without_strays(events: DataFrame) -> DataFrame:
    """Returns the used events without outlying stars.

    One or two users can then neither stretch the scale nor make it signed, however many rows they
    have.
    """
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
    place = min(reference_rank(int(counts[tops > 0].sum())), _FEWEST_USERS)
    top = STRAY_FACTOR * Histogram(tops, counts).at_rank(place)
    return events.where(F.col("value").between(-top if negative.sum() >= place else 0, top))


def without_negative_stars(events: DataFrame) -> DataFrame:
    """Gives the status UNRATED to the used events that have a negative value."""
    unrated = (F.col("status") == USED) & (F.col("value") < 0)
    return events.withColumn("status", F.when(unrated, UNRATED).otherwise(F.col("status")))
