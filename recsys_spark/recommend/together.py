"""Finds, for each item, the items that share its baskets. docs/reference/lists.md has the score."""

import math
from functools import partial
from operator import add, attrgetter, methodcaller

import numpy as np

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.outliers import fit_bounds
from recsys_spark.engine.base import Budget, Cache, Partitions, Table
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.models.links import best_targets
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.recommend import baskets
from recsys_spark.recommend.decoding import SCHEMA
from recsys_spark.recommend.due import events_for, purchase_rule
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.manifest import ListRules
from recsys_spark.runs.store import Run

_BYTES_PER_PAIR = 80  # at the peak, while a block's baskets are joined


def bought_together(
    run: Run, data: Dataset, config: Config, side_tables: SideTables, cache: Cache
) -> Table:
    """Returns a list for every rated item, in `decoding.SCHEMA`, with the item's id in `user`."""
    settings, size = config.recommend, data.items.size
    assert settings.bought_together
    rule = purchase_rule(run, data, config, data.purchases(settings.exclude_seen), cache)
    events = events_for(run, rule, data.engine)
    if config.source.basket and "baskets" not in events.columns:
        raise ConfigError(f"Run {run.id} was ingested without source.basket. Start a new `run`.")
    every = cache.keep(events.partitions().flat_map(partial(baskets.find_baskets, rule)))
    found = _bounded(every, size, cache)
    counts, sizes = found.map(methodcaller("totals", size)).reduce(
        add, np.zeros((2, size), np.int64)
    )
    if not (sizes > counts).any():
        raise InputError("recommend.bought_together: no basket has two items. Check source.basket.")
    rules = ListRules(min_item_ratings=settings.min_item_ratings or 1)
    eligible = eligible_items(data.items, data.stats, rules, side_tables)["index"].to_numpy()
    weights = baskets.partner_weights(counts, eligible, settings.bought_together_lift)
    groups = found.map(partial(baskets.as_groups, cache.share((counts, weights))))
    best = best_targets(
        groups, _ranges(counts, sizes, data.engine.budget), settings.bought_together
    )
    lists = best.map(partial(baskets.as_lists, cache.share(data.items.ids)))
    return data.engine.from_batches(lists, SCHEMA)


def _bounded(
    every: Partitions[baskets.UsersBaskets], size: int, cache: Cache
) -> Partitions[baskets.Baskets]:
    """A user's number of baskets with an item is judged as `encode` judges the size of a rating."""
    bounds = fit_bounds(every.map(attrgetter("repeats")), neutral=0.0, stars=False)
    each = every.map(methodcaller("extremes", size, bounds))
    limits = each.reduce(Extremes.plus, Extremes.none()).second
    return every.map(partial(baskets.bounded, cache.share(limits)))


def _ranges(counts: np.ndarray, sizes: np.ndarray, budget: Budget) -> Ranges:
    """Blocks of items whose sampled pairs fit in a task."""
    pairs = (sizes * np.minimum(1, baskets.MOST_PER_ITEM / np.maximum(counts, 1))).astype(np.int64)
    fewest = math.ceil(pairs.sum() * _BYTES_PER_PAIR / budget.task_bytes)
    return Ranges(balanced_bounds(pairs, len(pairs), max(fewest, budget.tasks_for(pairs.sum()))))
