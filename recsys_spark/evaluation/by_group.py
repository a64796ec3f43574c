"""Lets an evaluation count a group once, however many of its members a user went on to like."""

from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.event_tables import seen_pairs, watched_at_least
from recsys_spark.dataset.groups import Groups, with_lead_ids
from recsys_spark.dataset.histories import EVERY_EVENT
from recsys_spark.dataset.watching import FINISHED, WATCHED
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.engine.in_process import InProcess


def matchable_pairs(
    test: Table, trained: Table, groups: Groups, settings: Recommend, seen_by: int
) -> tuple[Table, Table]:
    """Returns the test pairs and the seen ones, with ids by which they can be matched.

    A variant makes its group seen, and an episode only itself, once it is finished. For a list of
    the user's own items, any member makes a group their own.
    """
    members, mask = InProcess().table(groups.rows), seen_by or EVERY_EVENT
    if settings.only_seen:
        own = with_lead_ids(seen_pairs(trained, mask), "item", members)
        return with_lead_ids(test, "item", members), own
    is_series = groups.episodes[groups.by_member] > 0
    variants = InProcess().table(groups.rows.filter(~is_series))
    episodes = InProcess().table(pa.table({"item": groups.ids.filter(is_series)}))
    finished = trained.join(episodes, "item", "semi")
    if WATCHED in trained.columns:
        finished = finished.map(partial(watched_at_least, FINISHED), trained.schema)
    others = seen_pairs(trained.join(episodes, "item", "anti"), mask)
    seen = with_lead_ids(others, "item", variants).union(seen_pairs(finished, mask))
    return with_lead_ids(test, "item", variants), seen


def once_each(pairs: Table, groups: Groups) -> Table:
    """Keeps each user's highest rated test pair of a group, under the id of its lead."""
    leads = with_lead_ids(pairs, "item", InProcess().table(groups.rows))
    ordered = leads.select("user", "item", "rating", "day", "relevant")
    return ordered.group_by("user", "pairs").map(_last_of_each_item, ordered.schema)


def _last_of_each_item(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    pairs = arrow.explode(users, "pairs")
    owners = np.repeat(np.arange(len(users)), arrow.list_lengths(users["pairs"]))
    keys = owners << 32 | pairs["item"].dictionary_encode().indices.to_numpy()
    return [pairs.filter(np.diff(keys, append=-1) != 0)]


def as_groups(lists: Table, data: Dataset) -> Table:
    """Replaces each entry of `items` with its lead. The job's lists have no group twice."""
    if not data.groups:
        return lists
    sent = lists.engine.share(Groups(data.groups.rows.select(["id", "lead"])))
    return lists.map(partial(_as_leads, sent), lists.schema)


def _as_leads(groups: Shared[Groups], lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    leads = groups.value.lead_ids(lists["items"].flatten())
    return [
        arrow.with_columns(lists, items=arrow.to_lists(arrow.list_indptr(lists["items"]), leads))
    ]
