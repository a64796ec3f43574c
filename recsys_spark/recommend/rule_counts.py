"""Counts the rated items that each of a list's rules leaves out, for the run's summary."""

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from recsys_spark.encoding.stage import Encoded
from recsys_spark.recommend.side_tables import SideTables, mask_of
from recsys_spark.runs.manifest import ListRules


def item_counts(data: Encoded, rules: ListRules, tables: SideTables) -> dict[str, int]:
    """An item counts under every rule that it fails."""

    def is_in(ids: DataFrame) -> NDArray[np.bool_]:
        return mask_of(ids, data.items)

    passes = {rule: is_in(ids) for rule, ids in tables.only_if.items()}
    if rules.min_item_ratings > 1:
        passes["min_item_ratings"] = data.item_counts >= rules.min_item_ratings
    if tables.denied:
        passes["deny"] = ~is_in(tables.denied)
    if tables.stores:
        passes["availability"] = tables.stores.stock.anywhere(data.items.size)
    eligible = np.logical_and.reduce([np.ones(data.items.size, bool), *passes.values()])
    counts = {f"items_removed_by_{rule}": int((~kept).sum()) for rule, kept in passes.items()}
    if tables.stores:
        counts["stores"] = len(tables.stores.stock.stores)
    if tables.promoted:
        counts["items_promoted"] = int((is_in(tables.promoted) & eligible).sum())
    return {"items_eligible": int(eligible.sum())} | counts
