"""`als_neighbours` and `als_trending`, which are made from ALS's item vectors on the driver."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.errors import TooLarge
from recsys_spark.models.activity import Activity
from recsys_spark.models.als.factor_spec import FactorSpec
from recsys_spark.models.als.spec import Als
from recsys_spark.models.base import Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, column
from recsys_spark.models.factors import FactorModel, embedding_table
from recsys_spark.models.links import by_target, nearest
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.sparse import SparseModel
from recsys_spark.models.spec import Decaying, FromLatestItems, FromRecentEvents, SearchSpace

_HALF_LIFE_DAYS = 7.0
_LINKS_PER_BLOCK = 2_000_000


class AlsNeighbours(FromLatestItems, FactorSpec):
    """The items whose ALS factors point the same way as those of the user's latest items."""

    name = "als_neighbours"
    model_class = SparseModel
    has_factors = False
    folds_in = False
    tunable = ("neighbours",)

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        als = _factors(self, data, workspace, cache)
        vectors, size = als.item_matrix(data.items.size)[:, : als.summary["rank"]], data.items.size
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        units = cache.share((vectors / np.where(lengths, lengths, 1)).astype(np.float32))
        blocks = math.ceil(size * min(self.neighbours, size) / _LINKS_PER_BLOCK)
        blocks = self.blocks or max(blocks, data.engine.budget.tasks_for(size * self.neighbours))
        ranges = Ranges(balanced_bounds(np.zeros(size, np.int64), size, blocks))
        numbers = data.engine.partitions(range(ranges.blocks))
        items = by_target(numbers.map(partial(nearest, units, ranges, self.neighbours)), ranges)
        summary = self.summary(neighbours=self.neighbours)
        return SparseModel.from_links(items, self.embedder(summary, data), data, summary)


class AlsTrending(Decaying, FromRecentEvents, FactorSpec):
    """ALS's scores, raised for the items whose users are recent ones."""

    name = "als_trending"
    has_factors = False
    folds_in = False
    tunable = ("half_life_days",)

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        """Scales each item's vector by the square root of its decayed count over its whole one."""
        half_life, als = (
            self.half_life_days or _HALF_LIFE_DAYS,
            _factors(self, data, workspace, cache),
        )
        shares = Activity.from_dataset(data, (half_life,)).decayed[0] / data.item_counts
        vectors = als.item_matrix(data.items.size) * np.sqrt(shares + 1e-9)[:, None]
        summary = self.summary(
            rank=als.width, half_life_days=half_life, has_main_users=als is workspace.main_factors
        )
        return FactorModel(als.user_embeddings, embedding_table(data.engine, vectors), summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder | None:
        return partial(column, "features") if summary["has_main_users"] else None

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [1, 3, 7, 14, 30]}


def _factors(spec: FactorSpec, data: Dataset, workspace: Workspace, cache: Cache) -> FactorModel:
    """Returns the run's main model if the spec has no ALS settings, or else trains ALS."""
    settings = spec.model_dump(include=set(FactorSpec.model_fields), exclude_defaults=True)
    als = workspace.main_factors
    if settings or not als:
        als = cache.enter(Als(**settings).trained(data, workspace))
    assert isinstance(als, FactorModel)
    if als.item_bytes(data.items.size).sum() > data.engine.budget.shared_bytes:
        raise TooLarge(spec.name)
    return als
