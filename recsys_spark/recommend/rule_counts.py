"""Counts the rated items that each of a list's filters leaves out, for the run's summary."""

import numpy as np

from recsys_spark.dataset.stage import Encoded
from recsys_spark.recommend.side_tables import BLOCKED, SideTables, mask_of
from recsys_spark.runs.manifest import ListRules


def item_counts(data: Encoded, rules: ListRules, tables: SideTables) -> dict[str, int]:
    """An item counts under every rule that it fails."""
    passes: dict[str, np.ndarray] = {}
    for rule, ids, keeps, _ in tables.conditions:
        if rule != BLOCKED:
            passes[rule] = passes.get(rule, True) & (mask_of(ids, data.items) == keeps)
    if rules.min_item_ratings > 1:
        passes["min_item_ratings"] = data.item_counts >= rules.min_item_ratings
    if tables.stores:
        passes["availability"] = tables.stores.stock.anywhere(data.items.size)
    eligible = np.logical_and.reduce([np.ones(data.items.size, bool), *passes.values()])
    counts = {f"items_removed_by_{rule}": int((~kept).sum()) for rule, kept in passes.items()}
    if tables.stores:
        counts["stores"] = len(tables.stores.stock.stores)
    if promoted := tables.of_rules.get("boost"):
        counts["items_promoted"] = int((mask_of(promoted, data.items) & eligible).sum())
    return {"items_eligible": int(eligible.sum())} | counts
