"""Makes `als_neighbours` and `als_trending`. The driver holds the item vectors meanwhile."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark.cache import Cache
from recsys_spark.errors import TooLarge
from recsys_spark.kernels.arrays import Floats
from recsys_spark.models import factors
from recsys_spark.models.activity import Activity
from recsys_spark.models.als.spec import Als
from recsys_spark.models.als_variants.nearest import nearest
from recsys_spark.models.factor_spec import FactorSpec
from recsys_spark.models.factors import FactorModel
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.transposing import by_target
from recsys_spark.models.user_tables import sparse_model

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.als_variants.spec import AlsNeighbours, AlsTrending
    from recsys_spark.models.base import Model, Workspace

_HALF_LIFE_DAYS = 7.0
_LINKS_PER_BLOCK = 2_000_000


@contextmanager
def fit_neighbours(data: Encoded, workspace: Workspace, spec: AlsNeighbours) -> Iterator[Model]:
    with _factors(data, workspace, spec) as als:
        vectors = _item_vectors(als, data, workspace, spec)[:, : als.summary["rank"]]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    size, context = data.items.size, data.histories.sparkSession.sparkContext
    blocks = math.ceil(size * min(spec.neighbours, size) / _LINKS_PER_BLOCK)
    blocks = spec.blocks or max(blocks, workspace.budget.tasks_for(size * spec.neighbours))
    ranges = Ranges(balanced_bounds(np.zeros(size, np.int64), size, blocks))
    with closing(Cache(context)) as cache:
        units = cache.broadcast((vectors / np.where(lengths, lengths, 1)).astype(np.float32))
        numbers = context.parallelize(range(ranges.blocks), ranges.blocks)
        items = by_target(numbers.map(partial(nearest, units, ranges, spec.neighbours)), ranges)
        summary = spec.summary(neighbours=spec.neighbours)
        yield sparse_model(items, spec.embedder(summary, data), data, summary)


@contextmanager
def fit_trending(data: Encoded, workspace: Workspace, spec: AlsTrending) -> Iterator[Model]:
    """Scales each item's vector by the square root of its faded count over its whole count."""
    half_life = spec.half_life_days or _HALF_LIFE_DAYS
    shares = Activity.of(data, (half_life,)).faded[0] / data.item_counts
    with _factors(data, workspace, spec) as als:
        vectors = _item_vectors(als, data, workspace, spec) * np.sqrt(shares + 1e-9)[:, None]
        summary = spec.summary(
            rank=als.width, half_life_days=half_life, has_main_users=als is workspace.main_factors
        )
        spark = data.histories.sparkSession
        users, items = Batches.of(als.user_embeddings), factors.table_of(spark, vectors)
        yield FactorModel.of_batches(spark, users, items, summary)


@contextmanager
def _factors(data: Encoded, workspace: Workspace, spec: FactorSpec) -> Iterator[FactorModel]:
    """Yields the run's main model if the spec has no ALS settings, or else trains ALS."""
    settings = spec.model_dump(include=set(FactorSpec.model_fields), exclude_defaults=True)
    if workspace.main_factors and not settings:
        yield workspace.main_factors
        return
    with Als(**settings).trained(data, workspace) as model:
        assert isinstance(model, FactorModel)
        yield model


def _item_vectors(
    als: FactorModel, data: Encoded, workspace: Workspace, spec: FactorSpec
) -> Floats:
    if als.item_bytes(data.items.size).sum() > workspace.budget.broadcast_bytes:
        raise TooLarge(spec.name)
    return als.item_matrix(data.items.size)
