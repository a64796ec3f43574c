"""`als_neighbours` and `als_trending`, which are made from ALS's item vectors."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache
from recsys_spark.errors import TooLarge
from recsys_spark.models.als.factor_spec import FactorSpec
from recsys_spark.models.als.spec import Als
from recsys_spark.models.base import Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, column
from recsys_spark.models.factors import EMBEDDINGS, MOST_SEARCHED, FactorModel, scaled_vectors
from recsys_spark.models.links import UnitVectors, by_target, nearest
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.sparse import SparseModel
from recsys_spark.models.spec import Decaying, FromLatestItems, FromRecentEvents, SearchSpace

_HALF_LIFE_DAYS = 7.0
# As a source it sums the daily rates at these, which suits both busy items and slow ones.
_SOURCE_HALF_LIVES = 0.5, 1.0, 7.0
_LINKS_PER_BLOCK = 2_000_000
_MOST_LINKED = 4 * MOST_SEARCHED  # as a source, only the most active items get neighbours


class AlsNeighbours(FromLatestItems, FactorSpec):
    """The items whose ALS factors point the same way as those of the user's latest items."""

    name = "als_neighbours"
    model_class = SparseModel
    has_factors = False
    folds_in = False
    cost = 3.0
    tunable = ("neighbours",)

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        als = _factors(self, data, workspace, cache)
        size = data.items.size
        linked = targets = np.arange(size, dtype=np.int32)
        if workspace.is_source and size > MOST_SEARCHED:
            by_activity = linked[np.argsort(-data.stats["recent"].to_numpy(), kind="stable")]
            linked, targets = np.sort(by_activity[:_MOST_LINKED]), by_activity[:MOST_SEARCHED]
        elif als.item_bytes(size).sum() > data.engine.budget.shared_bytes:
            raise TooLarge(self.name)
        vectors = arrow.to_matrix(als.features_of(linked, size), als.width)[
            :, : als.summary["rank"]
        ]
        lengths = np.linalg.norm(vectors, axis=1)
        units = (vectors / np.where(lengths, lengths, np.inf)[:, None]).astype(np.float32)
        search = partial(nearest, cache.share(UnitVectors(linked, units, targets)))
        links = len(linked) * min(self.neighbours, size)
        blocks = math.ceil(links / _LINKS_PER_BLOCK)
        blocks = self.blocks or max(blocks, data.engine.budget.tasks_for(links))
        ranges = Ranges(balanced_bounds(np.zeros(size, np.int64), size, blocks))
        numbers = data.engine.partitions(range(ranges.blocks))
        items = by_target(numbers.map(partial(search, ranges, self.neighbours)), ranges)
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
        als, half_life = _factors(self, data, workspace, cache), self.half_life_days
        if workspace.is_source and not half_life:
            recent = sum(data.activity().decayed(each) / each for each in _SOURCE_HALF_LIVES)
        else:
            half_life = half_life or _HALF_LIFE_DAYS
            recent = data.activity(half_life).decayed(half_life)
        scales = cache.share(np.sqrt(recent / data.item_counts + 1e-9))
        items = als.item_embeddings.map(partial(scaled_vectors, scales, als.width), EMBEDDINGS)
        summary = self.summary(
            rank=als.width, half_life_days=half_life, has_main_users=als is workspace.main_factors
        )
        return FactorModel(als.user_embeddings, items, summary)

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
    return als
