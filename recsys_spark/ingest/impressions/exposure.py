"""Sums the impression log for each user and item, and from those sums for each item or user.

An exposure is a number of impressions, each weighted by how much its position is looked at.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.shown import MOST_OF_A_USER, SHOWN
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.ingest.impressions.positions import looked_up
from recsys_spark.ingest.source import Window
from recsys_spark.kernels.arrays import Doubles

_MOST_ITEMS = 2_000_000  # the driver gets only the most shown
_MOST_FROM_A_PAIR = 10  # impressions; so no single user can raise or sink an item for everyone


def pairs_of(
    log: DataFrame, days: Window, examination: dict[int, float], half_life_days: float | None
) -> DataFrame:
    """Returns the sums of those days, faded to the last. Columns: user, item, exposure, clicks.

    A pair has at most one click for each impression, or one in all if it has no impression.
    """
    age = F.datediff(F.lit(days.end), "day")
    fading = F.pow(0.5, age / half_life_days) if half_life_days else F.lit(1.0)
    shown = F.col("impressions") * fading
    most_clicks = F.greatest(F.sum(shown), F.max(fading))
    pairs = log.where(days.holds(F.col("day"))).groupBy("user", "item")
    return pairs.agg(
        F.sum(shown * looked_up(examination)).cast("float").alias("exposure"),
        F.least(F.sum(F.col("clicks") * fading), most_clicks).cast("float").alias("clicks"),
    )


def bounded_sums() -> list[Column]:
    """The sums of pairs' exposure and clicks, with a limit on what each pair adds."""
    scale = _MOST_FROM_A_PAIR / F.greatest("exposure", "clicks", F.lit(_MOST_FROM_A_PAIR))
    return [F.sum(F.col(name) * scale).alias(name) for name in ("exposure", "clicks")]


class ItemClicks(NamedTuple):
    """Each item's exposure and clicks, and the clicks for each exposure over all items."""

    exposure: Doubles
    clicks: Doubles
    rate: float

    @classmethod
    def of(cls, pairs: DataFrame | None, ids: pa.Array) -> "ItemClicks":
        sums = pairs.groupBy("item").agg(*bounded_sums()) if pairs else None
        found = sums and arrow.collect(sums.orderBy(F.desc("exposure"), "item").limit(_MOST_ITEMS))
        if not found:
            return cls(np.zeros(len(ids)), np.zeros(len(ids)), 0.0)
        rows = pc.index_in(ids, found["item"]).fill_null(len(found)).to_numpy()
        exposure, clicks = (np.append(found[name], 0) for name in ("exposure", "clicks"))
        return cls(exposure[rows], clicks[rows], clicks.sum() / max(exposure.sum(), 1))

    def posterior(self, prior_clicks: float) -> tuple[Doubles, Doubles]:
        """The gamma shape and rate of each item's click-through over the average item's."""
        return self.clicks + prior_clicks, self.exposure * self.rate + prior_clicks


def with_shown(
    users: DataFrame, data: Encoded, pairs: DataFrame | None, name: str = SHOWN
) -> DataFrame:
    """Adds the column that `Shown.of` reads, if there are `pairs`. It has only rated items."""
    if not pairs:
        return users
    items = data.items.table.withColumnRenamed("id", "item")
    entries = F.collect_list(F.struct("exposure", "index", "clicks"))
    most_shown = F.slice(F.sort_array(entries, asc=False), 1, MOST_OF_A_USER).alias(name)
    by_user = pairs.join(items, "item", "inner").groupBy("user").agg(most_shown)
    return users.join(by_user, "user", "left")
