"""Finds, for each item, the items that share its baskets. docs/carousels.md has the score."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import add, attrgetter, methodcaller

import numpy as np
from pyspark import RDD

from recsys_spark.config.schema import Config
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.outliers import fit_bounds
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.cache import Cache, tree_reduce
from recsys_spark.engine.spark.partitions import from_blocks, send
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.recommend import baskets
from recsys_spark.recommend.decoding import SCHEMA
from recsys_spark.recommend.due import events_for, purchase_rule
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.manifest import ListRules
from recsys_spark.runs.store import Run

_BYTES_PER_PAIR = 80  # at the peak, while a block's counts are added up


@contextmanager
def bought_together(
    run: Run,
    data: Encoded,
    config: Config,
    tracked: Behaviours | None,
    side_tables: SideTables,
) -> Iterator[arrow.Batches]:
    """Yields a list for every rated item, in `decoding.SCHEMA`, with the item's id in `user`."""
    settings, size = config.recommend, data.items.size
    assert settings.bought_together
    behaviours = data.purchases(settings.exclude_seen)
    with purchase_rule(run, data, config, tracked, behaviours) as (rule, cache):
        events = events_for(run, rule)
        if config.source.basket and "baskets" not in events.columns:
            raise ConfigError(
                f"Run {run.id} was ingested without source.basket. Start a new `run`."
            )
        every = cache.keep(arrow.batches_of(events).flatMap(partial(baskets.baskets_of, rule)))
        found = _bounded(every, size, cache)
        totals = found.map(methodcaller("totals", size))
        counts, sizes = tree_reduce(totals, add, np.zeros((2, size), np.int64))
        if not (sizes > counts).any():
            raise InputError(
                "recommend.bought_together: no basket has two items. Check source.basket."
            )
        ranges = _ranges(counts, sizes, Budget.of(found.context))
        rules = ListRules(min_item_ratings=settings.min_item_ratings or 1)
        eligible = eligible_items(data.items, data.stats, rules, side_tables)["index"]
        partners = baskets.Partners.of(
            data.items.ids, counts, eligible, settings.bought_together_lift
        )
        pairs = found.flatMap(partial(baskets.pair_counts, ranges, cache.broadcast(counts)))
        best = partial(
            baskets.best_partners, ranges, cache.broadcast(partners), settings.bought_together
        )
        yield arrow.Batches(from_blocks([send(pairs, ranges.blocks)], best), (), SCHEMA)


def _bounded(every: RDD[baskets.UsersBaskets], size: int, cache: Cache) -> RDD[baskets.Baskets]:
    """A user's number of baskets with an item is judged as `encode` judges the size of a rating."""
    bounds = fit_bounds(every.map(attrgetter("repeats")), neutral=0.0, stars=False)
    each = every.map(methodcaller("extremes", size, bounds))
    limits = tree_reduce(each, Extremes.plus, Extremes.none()).second
    return every.map(partial(baskets.bounded, cache.broadcast(limits)))


def _ranges(counts: np.ndarray, sizes: np.ndarray, budget: Budget) -> Ranges:
    """Blocks of items whose sampled pairs fit in a task."""
    pairs = (sizes * np.minimum(1, baskets.MOST_PER_ITEM / np.maximum(counts, 1))).astype(np.int64)
    fewest = math.ceil(pairs.sum() * _BYTES_PER_PAIR / budget.task_bytes)
    return Ranges(balanced_bounds(pairs, len(pairs), max(fewest, budget.tasks_for(pairs.sum()))))
