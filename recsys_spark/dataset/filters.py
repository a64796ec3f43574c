"""Applies the filters to (user, item) pairs, a block at a time.

Each filter acts once, in order, on what the earlier ones left. A removed pair loses its rating but
stays, since it counts as seen. Only a blocked user's pairs go altogether.
"""

from collections import Counter
from functools import partial
from operator import add, itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.pairs import LAST_EVENT, RatingRule, to_pairs
from recsys_spark.dataset.statuses import BLOCKED_ITEM, BLOCKED_USER
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.dataset.watching import WATCHED, count_shares
from recsys_spark.engine.base import Cache
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.kernels.arrays import Longs

DAILY_CAP = "max_events_per_user_per_day"

# Keys of the counts, besides those that go into the manifest.
SEEN_ONLY, LIKED, GROUPED = "pairs only seen", "ratings above neutral", "events grouped"

# The pairs have item and rating, and any of time, day, behaviours, WATCHED and LAST_EVENT.
Filtered = tuple[UserRows, Counter[str]]


class BlockFilter(NamedTuple):
    rule: RatingRule
    rare_items: NDArray[np.bool_] | None = None  # by item: whether it has too few users
    fewest_items: int = 1  # of a user
    neutral: float = 0.0

    def apply(self, arrays: ArrayFolder, events: UserRows) -> Filtered:
        """Rates and filters a block of events."""
        pairs, counts = self.filtered(events)
        counts[GROUPED], counts[SEEN_ONLY] = events.size, pairs.size - counts["ratings"]
        counts[LIKED] = int((pairs.columns["rating"] > self.neutral).sum())
        counts.update(count_shares(pairs.columns))
        return pairs.map_columns(arrays.put), counts

    def filtered(self, events: UserRows) -> Filtered:
        return _filtered(to_pairs(events, self.rule), self.rare_items, self.fewest_items)


def filtered_pairs(
    events: UserBlocks,
    rule: RatingRule,
    neutral: float = 0.0,
    fewest_users: int = 1,
    fewest_items: int = 1,
) -> tuple[UserBlocks, Counter[str]]:
    """Rates and filters all events. Returns cached pairs, which the caller closes, and counts."""
    rare_items, items = None, len(events.item_ids.value)
    if fewest_users > 1:
        users = events.blocks.map(partial(_users_per_item, rule, items))
        rare_items = users.reduce(add, np.zeros(items, np.int64)) < fewest_users
    block_filter, cache = (
        BlockFilter(rule, rare_items, fewest_items, neutral),
        Cache(events.blocks.engine),
    )
    with cache.closing_on_error():
        results = cache.keep(events.blocks.map(partial(block_filter.apply, cache.arrays)))
        counts = sum(results.map(itemgetter(1)).collect(), Counter[str]())
    columns = events.columns & {"time", "day", WATCHED}
    columns |= {"behaviours"} if rule.behaviours else set()
    columns |= {LAST_EVENT} if rule.has_groups and "time" in columns else set()
    return UserBlocks(results.flat_map(_pairs_if_any), events.item_ids, columns, cache), counts


def _pairs_if_any(filtered: Filtered) -> list[UserRows]:
    return [filtered[0]] if filtered[0].size else []


def _users_per_item(rule: RatingRule, items: int, events: UserRows) -> Longs:
    """Counts each item's ratings that reach the filter `min_users_per_item`."""
    pairs, _ = _filtered(to_pairs(events, rule), None, 1)
    return np.bincount(pairs.columns["item"][~np.isnan(pairs.columns["rating"])], minlength=items)


def _filtered(pairs: UserRows, rare_items: NDArray[np.bool_] | None, fewest_items: int) -> Filtered:
    events, capped = pairs.columns["events"], pairs.columns["capped"]
    blocked = pairs.columns.get("blocked")
    kept, counts = events + capped > 0, Counter[str]()

    def remove(name: str, condition: NDArray[np.bool_]) -> None:
        removed = np.flatnonzero(kept & condition)
        counts[f"ratings_removed_by_{name}"] += len(removed)
        counts[f"events_removed_by_{name}"] += int(events[removed].sum())
        kept[removed] = False

    if blocked is not None:
        remove("blocked_users", blocked == BLOCKED_USER)
        remove("blocked_items", blocked == BLOCKED_ITEM)
    remove(DAILY_CAP, events == 0)
    counts[f"events_removed_by_{DAILY_CAP}"] += int(capped.sum())
    if rare_items is not None:
        remove("min_users_per_item", rare_items[pairs.columns["item"]])
    if fewest_items > 1:
        remove(
            "min_items_per_user", (np.diff(pairs.kept_indptr(kept)) < fewest_items)[pairs.owners()]
        )
    counts.update(ratings=int(kept.sum()), events=int(events[kept].sum()))

    names = "item", "time", "day", "behaviours", WATCHED, LAST_EVENT
    columns: Columns = {name: pairs.columns[name] for name in names if name in pairs.columns}
    columns["rating"] = np.where(kept, pairs.columns["rating"], np.float32("nan"))
    pairs = pairs._replace(columns=columns)
    return pairs if blocked is None else pairs.where(blocked != BLOCKED_USER), counts
