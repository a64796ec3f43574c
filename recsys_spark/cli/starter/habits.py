"""Measures how often users come back to an item, and proposes the lists that suit that."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.draft import ConfigDraft
from recsys_spark.config.fields import MOST_BEHAVIOURS
from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset.statuses import USED
from recsys_spark.ingest.ratings import configured_behaviours
from recsys_spark.tables.columns import folded

_SAMPLED_ROWS = 300_000
_FEWEST_REPEATS = 0.1  # the least `Habits.repurchases` for which a carousel is proposed
_LONG_HISTORY_DAYS = 180
_BASKET = words.split_words("order invoice transaction receipt basket 订单")
_QUANTITY = {*words.split_words("quantity qty units 数量")}
_SHOP_WORDS = {*_BASKET, *_QUANTITY, *words.split_words("price sku product stock basket 商品")}


class Habits(NamedTuple):
    repeats: float  # the share of (user, item, day) triples that repeat an earlier day's pair
    repurchases: float  # the same for purchases alone
    days: int  # from the first event to the last

    @classmethod
    def measure(cls, events: DataFrame, rows: int, ratings: Ratings) -> "Habits":
        """Measures a sample of users. `events` is from `read_events`, with about `rows` rows."""
        is_drawn = F.pmod(F.xxhash64("user"), F.lit(max(1, rows // _SAMPLED_ROWS))) == 0
        liked = events.where((F.col("status") == USED) & (F.col("value") > 0) & is_drawn)
        days = liked.groupBy("user", "item", "day").agg(
            F.max(_is_purchase(ratings)).alias("bought")
        )
        of_a_pair = F.count("*"), F.count_if("bought"), F.min("day"), F.max("day")
        pairs = days.groupBy("user", "item").agg(*of_a_pair)
        pairs = pairs.toDF("user", "item", "days", "purchases", "first", "last")
        span = F.datediff(F.max("last"), F.min("first")) + 1
        *repeats, length = pairs.agg(_repeats("days"), _repeats("purchases"), span).collect()[0]
        return cls(repeats[0] or 0.0, repeats[1] or 0.0, length or 0)


def _repeats(days: str) -> Column:
    """The share of all pairs' days, which that column counts, that are not a pair's first."""
    return 1 - F.try_divide(F.count_if(F.col(days) > 0), F.sum(days))


def _purchases(ratings: Ratings) -> list[str]:
    """Returns the behaviours that are purchases, in lower case."""
    if ratings.target:
        return [folded(name) for name in ratings.target]
    if ratings.events:
        return words.purchases_among(ratings.events.numbers())
    counters = [name for name, weight in ratings.counters().items() if weight > 0]
    found = [name for name in counters if words.is_purchase(name)]
    found = found or [name for name in counters if _QUANTITY & {*words.split_words(name)}]
    if (
        not found
        and len(counters) == 1
        and words.action_weight(words.split_words(counters[0])) is None
    ):
        found = counters  # such as an amount of money
    return [folded(name) for name in found]


def _is_purchase(ratings: Ratings) -> Column:
    """Whether an event is a purchase. Every event is one if the log has no behaviours."""
    if not ratings.behaviours():
        return F.lit(True)
    tracked, purchases = configured_behaviours(ratings), _purchases(ratings)
    counters = (name for at, name in tracked.counters().items() if tracked.names[at] in purchases)
    return reduce(or_, (F.col(name) > 0 for name in counters), F.col("kind").isin(purchases))


def _propose_again(draft: ConfigDraft, ratings: Ratings) -> None:
    """Proposes a "buy it again" carousel, naming the purchases if the log has other behaviours."""
    again: dict[str, object] = {"only_seen": True, "k": 20}
    if len(ratings.behaviours()) > MOST_BEHAVIOURS:
        return
    if len(ratings.behaviours()) > 1:
        again["exclude_seen"] = _purchases(ratings)
    draft.guess(("lists", "again"), again, "users buy items again")


def propose_lists(draft: ConfigDraft, habits: Habits, ratings: Ratings) -> None:
    """Adds lists and remarks that suit the habits, unless the draft already has such settings."""
    draft.remarks.append(
        f"Repeats: {habits.repeats:.0%} of the time, a user comes back to an item."
    )
    if _is_shop(draft):
        if (basket := _basket_column([*draft.unused])) and not draft.get("source", "basket"):
            draft.guess(("source", "basket"), basket, "by its name")
            del draft.unused[basket]
        if not draft.get("recommend", "bought_together"):
            draft.guess(("recommend", "bought_together"), 10, "the data looks like a shop's")
        if habits.repurchases >= _FEWEST_REPEATS and not draft.get("lists"):
            _propose_again(draft, ratings)
    if habits.days >= _LONG_HISTORY_DAYS and not draft.get("recommend", "seen_days"):
        draft.remarks.append(
            f"The log spans {habits.days:,} days. With source.window_days, also set "
            f"recommend.seen_days: {habits.days}, or older items count as never seen."
        )


def _is_shop(draft: ConfigDraft) -> bool:
    names = *draft.columns().values(), *draft.unused
    return bool(draft.target) or any(_SHOP_WORDS & {*words.split_words(name)} for name in names)


def _basket_column(names: Sequence[str]) -> str | None:
    found = [
        name
        for name in names
        if words.is_named(words.split_words(name), frozenset(_BASKET), words.ID)
    ]
    return found[0] if len(found) == 1 else None
