"""`trending`: the items that the most users have liked lately, in one order for everyone."""

from __future__ import annotations

from typing import Any

import numpy as np

from recsys_spark.dataset.activity import Activity
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.kernels.ndcg import discounts
from recsys_spark.models import factors
from recsys_spark.models.base import Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, embed_users, ones
from recsys_spark.models.factors import FactorModel, embedding_table
from recsys_spark.models.spec import Decaying, FromRecentEvents, SearchSpace

_HALF_LIVES = (1.0, 3.0, 7.0, 30.0)
_ITEMS_JUDGED = 50
_OLD_WEIGHT = 1e-6  # orders the items whose counts have faded away


class Trending(Decaying, FromRecentEvents):
    """Recent popularity, as a factor model of rank 1."""

    name = "trending"
    model_class = FactorModel
    is_collaborative = False
    cost = 0.25
    tunable = ("half_life_days",)

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        half_life = self.half_life_days or _best_a_week_ago(data.activity())
        scores = data.activity(half_life).decayed(half_life) + _OLD_WEIGHT * data.item_counts
        summary = self.summary(rank=1, half_life_days=half_life)
        summary["chosen"] = ["half_life_days"] * (self.half_life_days is None)
        users = embed_users(ones, data, factors.EMBEDDINGS)
        return FactorModel(users, embedding_table(data.engine, scores[:, None]), summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder:
        return ones

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [1, 3, 7, 14, 30]}


def _best_a_week_ago(activity: Activity) -> float:
    """Returns the half-life whose list of a week ago did best since, or the longest on a tie."""
    then = np.array([activity.decayed_a_week_ago(each) for each in _HALF_LIVES])
    lists = np.argsort(-then, axis=1, kind="stable")[:, :_ITEMS_JUDGED]
    gains = activity.in_last_week[lists] @ discounts(lists.shape[1])
    return _HALF_LIVES[np.flatnonzero(gains == gains.max())[-1]]
