"""`repeat`: a user's own items, by how often and how lately they came back to each."""

from __future__ import annotations

from functools import partial
from typing import Any

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.models.base import Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, own_ratings
from recsys_spark.models.sparse import SparseModel, identity
from recsys_spark.models.spec import Decaying, ImplicitOnly, SearchSpace

# The label of this model as a default source for series. Those that go on are not seen, so they are
# the only own items that it can propose.
NEXT_EPISODE = "next_episode"

_HALF_LIFE_DAYS = 90.0


class Repeat(Decaying, ImplicitOnly):
    """The user's faded ratings, as a sparse model in which each item is its own only neighbour."""

    name = "repeat"
    is_collaborative = False
    lists_only_seen = True
    tunable = ("half_life_days",)

    @property
    def uses_days(self) -> bool:
        return True

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        summary = self.summary(half_life_days=self.half_life_days or _HALF_LIFE_DAYS)
        items = data.engine.partitions([data.items.size]).flat_map(identity)
        return SparseModel.from_links(items, self.embedder(summary, data), data, summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder:
        return partial(own_ratings, data.neutral, summary["half_life_days"])

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [7, 30, 90, 365]}
