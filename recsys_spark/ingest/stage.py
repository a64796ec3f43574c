"""The ingest stage: events -> blocks of users' events -> pairs -> filtered ratings."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import add, itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from recsys_spark.config.inputs import Filters
from recsys_spark.config.schema import Config
from recsys_spark.dataset import event_tables, filters
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.filters import GROUPED, LIKED, SEEN_ONLY, BlockFilter
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.pairs import RatingRule
from recsys_spark.dataset.statuses import SEEN, UNRATED
from recsys_spark.engine.arrow import Batches, Store
from recsys_spark.engine.spark.cache import Cache, tree_reduce
from recsys_spark.errors import SOURCE_CHANGED, InputError
from recsys_spark.ingest.event_log import EventLog
from recsys_spark.ingest.ratings import as_rating, neutral_stars, rule_for

_IDS, _BEHAVIOURS = "user string, item string", ", behaviours int"
_RATINGS, _TIMES = f"{_IDS}, rating float", ", time timestamp, day date"


@dataclass(frozen=True)
class Rated:
    pairs: UserBlocks  # rated or only seen, and cached for encoding. The caller closes it.
    neutral: float
    counts: dict[str, int]
    behaviours: Behaviours | None  # with the weights that were used


# Returns the behaviours with other weights, given the events and the rule with the configured ones.
Reweigh = Callable[[UserBlocks, RatingRule], Behaviours]


def rate(
    log: EventLog,
    config: Config,
    store: Store,
    keep_events: bool = False,
    reweigh: Reweigh | None = None,
) -> Rated:
    """Aggregates and filters the events, and stores the tables `ratings` and `unrated`.

    With `keep_events`, it also stores the users' events, and their last days if those are needed.
    """
    stars = neutral_stars(log.events, config.ratings, config.model.implicit)
    rule = rule_for(config.ratings, log.window, stars, log.behaviours)
    neutral = as_rating(stars, config.ratings)
    with closing(log.by_user()) as events:
        if reweigh:
            rule = rule._replace(behaviours=reweigh(events, rule))
        pairs, found = filtered_pairs(events, rule, config.filters, neutral)
        with pairs.cache.closing_on_error():
            _check_usable(found, log, config.model.implicit)
            if keep_events:
                _store_events(events, config, store)
            store("ratings", _ratings(pairs))
            store("unrated", _unrated(pairs, found[SEEN_ONLY]))
    return Rated(pairs, neutral, _counts(found, log, config), rule.behaviours)


@contextmanager
def unfiltered_ratings(log: EventLog, rule: RatingRule) -> Iterator[DataFrame]:
    """Yields the ratings after only the block lists, as a table that is valid in the context.

    Columns: user, item, rating, and time and day, which are null if the events have none. If the
    rule has behaviours, so do the ratings.
    """
    with closing(log.by_user()) as events:
        pairs, _ = _pairs(events, BlockFilter(rule))
        with closing(pairs):
            spark = log.events.sparkSession
            every_column = spark.createDataFrame([], _RATINGS + _TIMES)
            yield every_column.unionByName(_ratings(pairs).frame(spark), allowMissingColumns=True)


def filtered_pairs(
    events: UserBlocks, rule: RatingRule, settings: Filters, neutral: float
) -> tuple[UserBlocks, Counter[str]]:
    """Returns the pairs as cached blocks, which the caller must close, and the filters' counts."""
    rule = rule._replace(daily_cap=settings.max_events_per_user_per_day)
    rare = _rare_items(events, rule, settings.min_users_per_item)
    return _pairs(events, BlockFilter(rule, rare, settings.min_items_per_user, neutral))


def _rare_items(events: UserBlocks, rule: RatingRule, fewest_users: int) -> np.ndarray | None:
    """Returns whether each item has too few users, or None if any number will do."""
    if fewest_users == 1:
        return None
    items = len(events.item_ids.value)
    users = events.blocks.map(partial(filters.users_per_item, rule, items))
    return tree_reduce(users, add, np.zeros(items, np.int64)) < fewest_users


def _pairs(events: UserBlocks, block_filter: BlockFilter) -> tuple[UserBlocks, Counter[str]]:
    cache = Cache(events.blocks.context)
    with cache.closing_on_error():
        results = cache.keep(events.blocks.map(partial(block_filter.apply, cache.arrays)))
        counts = sum(results.map(itemgetter(1)).collect(), Counter[str]())
    blocks = results.flatMap(filters.pairs_if_any)
    tracked = {"behaviours"} if block_filter.rule.behaviours else set()
    columns = events.columns & {"time", "day"} | tracked
    return UserBlocks(blocks, events.item_ids, columns, cache), counts


def _ratings(pairs: UserBlocks) -> Batches:
    schema = _RATINGS + _TIMES * ("time" in pairs.columns)
    schema += _BEHAVIOURS * ("behaviours" in pairs.columns)
    return Batches(
        pairs.blocks.flatMap(partial(event_tables.rating_rows, pairs.item_ids)), (), schema
    )


def _unrated(pairs: UserBlocks, count: int) -> Batches | pa.Table:
    tracked = "behaviours" in pairs.columns
    if not count:
        columns = [("user", pa.string()), ("item", pa.string())]
        return pa.schema(columns + [("behaviours", pa.int32())] * tracked).empty_table()
    rows = pairs.blocks.flatMap(partial(event_tables.unrated_rows, pairs.item_ids))
    return Batches(rows, (), _IDS + _BEHAVIOURS * tracked)


def _store_events(events: UserBlocks, config: Config, store: Store) -> None:
    names = (
        packed for name, (packed, _) in event_tables.PACKED_EVENTS.items() if name in events.columns
    )
    schema = ", ".join(["user string", *(f"{name} binary" for name in names)])
    store("events", Batches(events.blocks.flatMap(event_tables.packed_events), (), schema))
    ids = events.item_ids.value
    store("event_items", pa.table({"index": np.arange(len(ids), dtype=np.int32), "id": ids}))
    if config.export.redis and config.export.redis.active_days:
        days = events.blocks.flatMap(event_tables.last_days)
        store("activity", Batches(days, (), "user string, last_day date"))


def _counts(found: Counter[str], log: EventLog, config: Config) -> dict[str, int]:
    """The events and ratings that were kept, and that each active filter removed."""
    active = (
        *config.filters.model_dump(exclude_defaults=True),
        *map("blocked_{}s".format, log.blocked),
    )
    removed = (f"{what}_removed_by_{name}" for name in active for what in ("events", "ratings"))
    counts = {key: found[key] for key in ("events", "ratings", *removed)}
    if config.ratings.zero == "unrated" or log.row_counts.statuses[UNRATED]:
        counts["rows_unrated"] = log.row_counts.statuses[UNRATED]
    return counts


def _check_usable(found: Counter[str], log: EventLog, implicit: bool) -> None:
    if found[GROUPED] != sum(log.row_counts.statuses[status] for status in SEEN):
        raise InputError(SOURCE_CHANGED)
    if not found["ratings"]:
        raise InputError("The filters removed every rating. Loosen them, or widen the window.")
    if implicit and not found[LIKED]:
        raise InputError(
            "No rating is positive, so there is nothing to learn. "
            "Check the weights, and that their columns have values."
        )
