"""The ingest stage: events -> blocks of users' events -> pairs -> filtered ratings."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.dataset import event_tables
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.event_tables import DETAILS, pack_pairs
from recsys_spark.dataset.filters import GROUPED, LIKED, SEEN_ONLY, filtered_pairs
from recsys_spark.dataset.grouping import UserBlocks, read_by_user
from recsys_spark.dataset.pairs import RatingRule
from recsys_spark.dataset.statuses import SEEN, UNRATED
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.dataset.watching import check_units
from recsys_spark.engine.base import Store, Table, no_rows
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import SOURCE_CHANGED, InputError
from recsys_spark.ingest.event_log import EventLog
from recsys_spark.ingest.ratings import as_rating, neutral_stars, rule_for
from recsys_spark.runs.datasets import GROUPS_TABLE

_IDS = "user string, item string"
_RATINGS, _TIMES = f"{_IDS}, rating float", ", time timestamp, day date"


@dataclass(frozen=True)
class Rated:
    pairs: UserBlocks  # rated or only seen, and cached for encoding. The caller closes it.
    rule: RatingRule  # with the weights that were used
    neutral: float
    counts: dict[str, int]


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
    cap = config.filters.max_events_per_user_per_day
    rule = rule._replace(daily_cap=cap, has_groups=bool(log.groups))
    fewest = config.filters.min_users_per_item, config.filters.min_items_per_user
    neutral = as_rating(stars, config.ratings)
    with closing(log.by_user()) as events:
        if reweigh:
            rule = rule._replace(behaviours=reweigh(events, rule))
        pairs, found = filtered_pairs(events, rule, neutral, *fewest)
        with pairs.cache.closing_on_error():
            _check_usable(found, log, config.model.implicit)
            if log.groups:
                store(GROUPS_TABLE, InProcess().table(log.groups.rows))
            if keep_events:
                _store_events(events, config, store)
            store("ratings", _ratings(pairs))
            store("unrated", _unrated(pairs, found[SEEN_ONLY]))
    return Rated(pairs, rule, neutral, _counts(found, log, config))


@contextmanager
def unfiltered_ratings(log: EventLog, rule: RatingRule) -> Iterator[Table]:
    """Yields the ratings after only the block lists, as a table that is valid in the context.

    Columns: user, item, rating, and any time and day. If the rule has behaviours, so do they.
    """
    with closing(log.by_user()) as events:
        pairs, _ = filtered_pairs(events, rule)
        with closing(pairs):
            yield _ratings(pairs)


def group_pairs(ratings: DataFrame, unrated: DataFrame) -> UserBlocks:
    """Groups the stored tables `ratings` and `unrated` by user again, into blocks to encode."""
    columns = ["user", "item", "rating", *["day", "time"] * ("day" in ratings.columns)]
    columns += [name for name in DETAILS if name in ratings.columns]
    both = ratings.select(columns).unionByName(unrated, allowMissingColumns=True)
    if "day" in columns:
        numbers = {"day": F.unix_date("day"), "time": F.unix_micros("time")}
        both = both.withColumns(numbers).fillna(0, list(numbers))
    return read_by_user(from_frame(both), pack_pairs)


def _ratings(pairs: UserBlocks) -> Table:
    schema = _RATINGS + _TIMES * ("time" in pairs.columns) + _details(pairs)
    return _table(pairs, partial(event_tables.rating_rows, pairs.item_ids), schema)


def _unrated(pairs: UserBlocks, count: int) -> Table:
    schema = _IDS + _details(pairs)
    if not count:
        return no_rows(pairs.blocks.engine, schema)
    return _table(pairs, partial(event_tables.unrated_rows, pairs.item_ids), schema)


def _details(pairs: UserBlocks) -> str:
    return "".join(f", {name} {kind}" for name, kind in DETAILS.items() if name in pairs.columns)


def _table(
    blocks: UserBlocks, rows: Callable[[UserRows], list[pa.RecordBatch]], schema: str
) -> Table:
    return blocks.blocks.engine.from_batches(blocks.blocks.flat_map(rows), schema)


def _store_events(events: UserBlocks, config: Config, store: Store) -> None:
    names = (
        packed for name, (packed, _) in event_tables.PACKED_EVENTS.items() if name in events.columns
    )
    schema = ", ".join(["user string", *(f"{name} binary" for name in names)])
    store("events", _table(events, event_tables.packed_events, schema))
    ids = events.item_ids.value
    items = pa.table({"index": np.arange(len(ids), dtype=np.int32), "id": ids})
    store("event_items", events.blocks.engine.table(items))
    if config.export.redis and config.export.redis.active_days:
        store("activity", _table(events, event_tables.last_days, "user string, last_day date"))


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
    rows = sum(log.row_counts.statuses[status] for status in SEEN)
    if not log.selections and found[GROUPED] != rows:
        raise InputError(SOURCE_CHANGED)
    check_units(found)
    if not found["ratings"]:
        raise InputError("The filters removed every rating. Loosen them, or widen the window.")
    if implicit and not found[LIKED]:
        raise InputError(
            "No rating is positive, so there is nothing to learn. "
            "Check the weights, and that their columns have values."
        )
