"""Says where an item is in each of a user's lists, or why it is not there."""

from collections.abc import Iterator
from typing import Any

from recsys_spark.config.recommend import MAIN
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import EVERY_EVENT
from recsys_spark.recommend.rules.base import Question
from recsys_spark.recommend.rules.registry import FILTERS, REORDERINGS
from recsys_spark.runs.manifest import ListFacts
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import Run

Row = dict[str, Any]


def listings(run: Run, data: Dataset, user: str, item: str, index: int) -> dict[str, Row]:
    """Returns, for each list, the item's `rank` and `source`, or else the `reasons` against it."""
    rows: dict[str, Row] = {
        name: next(iter(run.rows_with(list_table(name), "user", [user])), {"items": []})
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
            asked = Question(run, facts, user, item, index, data.item_counts[index], row["items"])
            reasons += [reason for rule in FILTERS for reason in rule.reasons(asked)]
            reasons += _history_reasons(run, data, facts, user, item)
            shown = (other for other in facts.leave_out if item in rows[other]["items"])
            reasons += [f"the list {other} shows it" for other in shown]
            reasons = reasons or [reason for rule in REORDERINGS for reason in rule.reasons(asked)]
        reasons = reasons or [f"it ranks below the list's {len(row['items'])} items"]
        found[name] = {"rank": None, "source": None, "reasons": reasons}
    return found


def _history_reasons(
    run: Run, data: Dataset, facts: ListFacts, user: str, item: str
) -> Iterator[str]:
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
