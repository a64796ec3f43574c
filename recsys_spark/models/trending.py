"""`trending`: the items that the most users have liked lately, in one order for everyone."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from recsys_spark.models.spec import SearchSpace
from recsys_spark.models.spec_bases import Fading, FromRecentEvents

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.activity import Activity
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace
    from recsys_spark.models.embedders import Embedder

_ITEMS_JUDGED = 50
_OLD_WEIGHT = 1e-6  # orders the items whose counts have faded away


class Trending(Fading, FromRecentEvents):
    """Recent popularity, as a factor model of rank 1."""

    name = "trending"
    is_collaborative = False
    tunable = ("half_life_days",)

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        return nullcontext(lambda spec: nullcontext(_fit(data, spec)))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.factors import FactorModel

        return FactorModel.load(folder, summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder:
        from recsys_spark.models.embedders import ones

        return ones

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [1, 3, 7, 14, 30]}


def _fit(data: Encoded, spec: Trending) -> Model:
    from recsys_spark.models import factors
    from recsys_spark.models.activity import HALF_LIVES, Activity
    from recsys_spark.models.embedders import ones
    from recsys_spark.models.user_tables import users_by

    half_lives = (spec.half_life_days,) if spec.half_life_days else HALF_LIVES
    activity = Activity.of(data, half_lives)
    best = _best_a_week_ago(activity)
    scores = activity.faded[best] + _OLD_WEIGHT * data.item_counts
    summary = spec.summary(rank=1, half_life_days=half_lives[best])
    summary["chosen"] = ["half_life_days"] * (spec.half_life_days is None)
    spark = data.histories.sparkSession
    users = users_by(ones, data, factors.EMBEDDINGS)
    items = factors.table_of(spark, scores[:, None])
    return factors.FactorModel.of_batches(spark, users, items, summary)


def _best_a_week_ago(activity: Activity) -> int:
    """Returns the half-life whose list of a week ago did best since, or the longest on a tie."""
    import numpy as np

    lists = np.argsort(-activity.faded_a_week_ago, axis=1, kind="stable")[:, :_ITEMS_JUDGED]
    gains = activity.in_last_week[lists] @ (1 / np.log2(np.arange(lists.shape[1]) + 2))
    return int(np.flatnonzero(gains == gains.max())[-1])
