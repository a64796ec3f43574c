"""Says where an item is in each of a user's lists, or why it is not there."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN
from recsys_spark.encoding.histories import EVERY_EVENT
from recsys_spark.encoding.stage import Encoded
from recsys_spark.recommend.stock import Bits
from recsys_spark.runs.manifest import ListFacts
from recsys_spark.runs.served_tables import table_of
from recsys_spark.runs.store import Run

Row = dict[str, Any]

_MUST_BE_IN = {"allow": "it is not in `allow`", "where": "it does not meet `where`"}


def listings(run: Run, data: Encoded, user: str, item: str, index: int) -> dict[str, Row]:
    """Returns, for each list, the item's `rank` and `source`, or else the `reasons` against it."""
    rows: dict[str, Row] = {
        name: next(iter(run.rows_with(table_of(name), "user", [user])), {"items": []})
        for name in (MAIN, *run.manifest.carousels)
    }
    found = {}
    for name, row in rows.items():
        if item in row["items"]:
            at = row["items"].index(item)
            found[name] = {"rank": at + 1, "source": row["sources"][at], "reasons": []}
            continue
        reasons: list[str] = []
        if facts := run.manifest.served_lists.get(name):  # a run of release 0.2 has none
            reasons += _of_item(run, facts, item, data.item_counts[index])
            reasons += _of_stock(run, facts, user, index)
            reasons += _of_history(run, data, facts, user, item)
            shown = (other for other in facts.leave_out if item in rows[other]["items"])
            reasons += [f"the list {other} shows it" for other in shown]
            reasons = reasons or [*_of_cap(run, facts, item, row["items"])]
        reasons = reasons or [f"it ranks below the list's {len(row['items'])} items"]
        found[name] = {"rank": None, "source": None, "reasons": reasons}
    return found


def _of_item(run: Run, facts: ListFacts, item: str, ratings: int) -> Iterator[str]:
    def is_in(folder: str | None) -> bool:
        return bool(folder and run.has(folder) and run.rows_with(folder, "id", [item]))

    if is_in("extras/denied") or is_in(facts.tables.get("own_deny")):
        yield "it is denied, blocked or withdrawn"
    for rule, reason in _MUST_BE_IN.items():
        if rule in facts.tables and not is_in(facts.tables[rule]):
            yield reason
    if ratings < (fewest := facts.rules.min_item_ratings):
        yield f"it has {ratings} rating(s), and `min_item_ratings` is {fewest}"


def own_stock(run: Run, folder: str, user: str) -> tuple[list[str], Bits]:
    """Returns the user's stores, and the bits of the items that they may get."""
    homes, stock = run.rows_with(f"{folder}/homes", "user", [user]), run.read(f"{folder}/stock")
    stores = homes[0]["stores"] if homes else []
    rows = stock.where(F.col("store").isin(stores) | F.col("store").isNull()).collect()
    bits = {row["store"]: np.frombuffer(row["bits"], np.uint8) for row in rows}
    without_store = bits.pop(None)
    return stores, reduce(np.bitwise_or, bits.values(), without_store * (not stores))


def _of_stock(run: Run, facts: ListFacts, user: str, index: int) -> Iterator[str]:
    if not (folder := facts.tables.get("availability")):
        return
    stores, bits = own_stock(run, folder, user)
    if not bits[index >> 3] >> (index & 7) & 1:
        whose = f"the user's store ({', '.join(stores)}) lacks it"
        yield whose if stores else "the user has no store, and `without_store` leaves it out"


def _of_history(run: Run, data: Encoded, facts: ListFacts, user: str, item: str) -> Iterator[str]:
    pairs = (row for name in ("ratings", "unrated") for row in run.rows_with(name, "user", [user]))
    own = next((row for row in pairs if row["item"] == item), None)

    def has(behaviours: int) -> bool:
        return bool(own and (behaviours == EVERY_EVENT or own.get("behaviours", 0) & behaviours))

    if facts.only_seen:
        is_disliked = own and own.get("rating", float("inf")) <= data.neutral
        if is_disliked or not has(data.purchases(facts.exclude_seen) or EVERY_EVENT):
            yield "the list has only the user's own items, and this is not one"
    elif has(data.seen_by(facts.exclude_seen)):
        yield "the user has seen it"
    folder = facts.tables.get("external")
    if folder and not any(item in row["items"] for row in run.rows_with(folder, "user", [user])):
        yield "it is not in the user's external list"


def _of_cap(run: Run, facts: ListFacts, item: str, listed: list[str]) -> Iterator[str]:
    if not facts.max_per_category:
        return
    most, places = facts.max_per_category
    rows = run.rows_with("extras/content", "id", [item, *listed[:places]])
    counts = Counter(name for row in rows if row["id"] != item for name in row["categories"])
    own = [name for row in rows if row["id"] == item for name in row["categories"]]
    for name in (name for name in own if counts[name] >= most):
        behind = ", and it ranks below the items behind them" * (len(listed) > places)
        yield f"its category {name} has {most} of the first {places} places already{behind}"
