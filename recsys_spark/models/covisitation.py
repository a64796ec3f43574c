"""`covisitation`: the items that users went on to after those that this user has just liked."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.covisitation_tasks import MOST_PER_ITEM, cut_windows
from recsys_spark.models.links import best_targets, by_target
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.sparse import SparseModel
from recsys_spark.models.spec import FromLatestItems

_WINDOWS_PER_BLOCK = 500_000
_BYTES_PER_WINDOW = 500


class Covisitation(FromLatestItems):
    """Items that lie close together in users' histories."""

    name = "covisitation"
    cost = 2.0
    tunable = ("neighbours",)

    @property
    def links_latest(self) -> bool:
        return True

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        sampled, budget = np.minimum(data.item_counts, MOST_PER_ITEM), data.engine.budget
        per_block = min(_WINDOWS_PER_BLOCK, budget.task_bytes / _BYTES_PER_WINDOW)
        blocks = max(budget.tasks_for(sampled.sum()), math.ceil(sampled.sum() / per_block))
        ranges = Ranges(balanced_bounds(sampled, data.items.size, self.blocks or blocks))
        histories = data.histories.select("index", "items", "ratings").partitions()
        groups = histories.map(partial(cut_windows, cache.share(data.item_counts), data.neutral))
        items = by_target(best_targets(groups, ranges, self.neighbours), ranges)
        summary = self.summary(neighbours=self.neighbours)
        return SparseModel.from_links(items, self.embedder(summary, data), data, summary)
