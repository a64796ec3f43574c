"""Trains `covisitation`: histories -> windows around each item -> each item's best next items."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from recsys_spark.engine import arrow
from recsys_spark.engine.spark.cache import Cache
from recsys_spark.engine.spark.partitions import from_blocks, send
from recsys_spark.models.covisitation import windows
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.transposing import by_target
from recsys_spark.models.user_tables import sparse_model

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.base import Model, Workspace
    from recsys_spark.models.covisitation.spec import Covisitation

_WINDOWS_PER_BLOCK = 500_000
_BYTES_PER_WINDOW = 500


@contextmanager
def fit(data: Encoded, workspace: Workspace, spec: Covisitation) -> Iterator[Model]:
    sampled, budget = np.minimum(data.item_counts, windows.MOST_PER_ITEM), workspace.budget
    per_block = min(_WINDOWS_PER_BLOCK, budget.task_bytes / _BYTES_PER_WINDOW)
    blocks = max(budget.tasks_for(sampled.sum()), math.ceil(sampled.sum() / per_block))
    ranges = Ranges(balanced_bounds(sampled, data.items.size, spec.blocks or blocks))
    with closing(Cache(data.histories.sparkSession.sparkContext)) as cache:
        counts = cache.broadcast(data.item_counts)
        histories = arrow.batches_of(data.histories.select("index", "items", "ratings"))
        pieces = histories.flatMap(partial(windows.cut, ranges, counts, data.neutral))
        best = partial(windows.best_targets, ranges, counts, spec.neighbours)
        items = by_target(from_blocks([send(pieces, ranges.blocks)], best), ranges)
        summary = spec.summary(neighbours=spec.neighbours)
        yield sparse_model(items, spec.embedder(summary, data), data, summary)
