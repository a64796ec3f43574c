"""Measures how often users come back to an item, and proposes the lists that suit that."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.ingest.statuses import USED
from recsys_spark.starter import words
from recsys_spark.starter.draft import Draft

_SAMPLED_ROWS = 2_000_000
_FEWEST_REPEATS = 0.1  # of the days on which a user has an item
_LONG_HISTORY_DAYS = 180
_BASKET = words.words_of("order invoice transaction receipt basket 订单")
_OF_A_SHOP = {*_BASKET, *words.words_of("quantity qty units price sku product stock basket 商品")}


class Habits(NamedTuple):
    repeats: float  # of the days on which a user has an item, the share that are not the first
    days: int  # from the first event to the last

    @classmethod
    def of(cls, events: DataFrame, rows: int) -> "Habits":
        """`events` is as `read_events` gives it, with about so many rows. Users are sampled."""
        is_drawn = F.pmod(F.xxhash64("user"), F.lit(max(1, rows // _SAMPLED_ROWS))) == 0
        liked = events.where((F.col("status") == USED) & (F.col("value") > 0) & is_drawn)
        span = F.datediff(F.max("day"), F.min("day")) + 1
        counts = F.count_distinct("user", "item"), F.count_distinct("user", "item", "day")
        pairs, purchases, days = liked.agg(*counts, span).collect()[0]
        return cls(1 - pairs / purchases if purchases else 0.0, days or 0)


def propose_lists(draft: Draft, habits: Habits) -> None:
    """Adds to the draft what it doesn't set already."""
    draft.remarks.append(
        f"Repeats: {habits.repeats:.0%} of the time, a user comes back to an item."
    )
    if _is_shop(draft):
        if (basket := _basket_column([*draft.unused])) and not draft.get("source", "basket"):
            draft.guess(("source", "basket"), basket, "by its name")
            del draft.unused[basket]
        if not draft.get("recommend", "bought_together"):
            draft.guess(("recommend", "bought_together"), 10, "the data looks like a shop's")
        if habits.repeats >= _FEWEST_REPEATS and not draft.get("lists"):
            draft.guess(("lists", "again"), {"only_seen": True, "k": 20}, "users buy items again")
    if habits.days >= _LONG_HISTORY_DAYS and not draft.get("recommend", "seen_days"):
        draft.remarks.append(
            f"The log spans {habits.days:,} days. With source.window_days, also set "
            f"recommend.seen_days: {habits.days}, or older items count as never seen."
        )


def _is_shop(draft: Draft) -> bool:
    names = *draft.columns().values(), *draft.unused
    return bool(draft.target) or any(_OF_A_SHOP & {*words.words_of(name)} for name in names)


def _basket_column(names: Sequence[str]) -> str | None:
    found = [
        name for name in names if words.is_named(words.words_of(name), frozenset(_BASKET), words.ID)
    ]
    return found[0] if len(found) == 1 else None
