"""Splits a model's NDCG by the age of the held-out items, and by the activity of their users."""

from functools import partial
from operator import add

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import rated_users
from recsys_spark.engine.base import Table
from recsys_spark.evaluation import hits
from recsys_spark.kernels.ratios import ratio
from recsys_spark.runs.results import Estimate, Metrics

_AGES, _RATINGS = (7, 30), (1, 5, 20)  # the bounds of the groups
_ITEM_GROUPS = (
    "without a rating",
    "first rated in the last 7 days",
    "7 to 30 days old",
    "that are older",
)
_USER_GROUPS = "without a rating", "with 1 to 4 ratings", "with 5 to 19 ratings", "with 20 or more"


def wanted_with_groups(relevant: Table, data: Dataset) -> Table:
    """Takes pairs of user and item. Returns `hits.WANTED`, in which a group is a number."""
    ages = np.full(data.items.size, np.inf)
    if "days" in data.histories.columns:
        ages = data.activity().oldest
    groups = (1 + np.searchsorted(_AGES, ages, side="right")).astype(np.int32)
    items = data.engine.table(pa.table({"item": data.items.ids, "age": groups}))
    sizes = rated_users(data.histories).select("user", "items")
    users = sizes.map(partial(hits.activity_groups, _RATINGS), "user string, activity int")
    pairs = data.engine.table(relevant).select("user", "item").join(items, "item", "left")
    return (
        pairs.group_by("user", "pairs").join(users, "user", "left").map(hits.as_wanted, hits.WANTED)
    )


def ndcg_by_group(cases: Table, k: int) -> Metrics:
    """For a group of items, only those count as relevant. An empty group is left out."""
    users = cases.select("user", "wanted", "items", "ages", "activity").group_by("user", "cases")
    tally = partial(hits.group_sums, k, len(_ITEM_GROUPS), len(_USER_GROUPS))
    totals = users.partitions().map(tally).reduce(add, np.zeros(1)).tolist()
    names = [*map("items {}".format, _ITEM_GROUPS), *map("users {}".format, _USER_GROUPS)]
    return {
        name: Estimate(**{key: min(value, 1.0) for key, value in ratio(*sums).items()})
        for name, sums in zip(names, totals, strict=True)
        if any(sums)
    }
