"""Changes finished lists in tasks: merges those of several shards, and removes items."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.lists import kept_indptr
from recsys_spark.recommend.sources import ListSource


def merge_shards(parts: list[Table], k: int) -> Table:
    """Keeps the best `k` entries of each user, with any popular and then any new items last.

    The tables have a key column, and then the lists items, scores and perhaps sources. Ids sort as
    their indices do, so ties are broken as they are within a shard.
    """
    if len(parts) == 1:
        return parts[0]
    every = reduce(lambda a, b: a.union(b), parts)
    return every.group_by(every.columns[0], "parts").map(partial(_merged, k), parts[0].schema)


def _merged(k: int, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    parts = arrow.explode(users, "parts")
    names, lengths = parts.schema.names[1:], arrow.list_lengths(parts["items"])
    entries = {name: parts[name].flatten() for name in names}
    owners = np.repeat(pc.list_parent_indices(users["parts"]).to_numpy(), lengths)
    sources = np.asarray(entries.get("sources", np.zeros(len(owners))))
    filler = (sources == ListSource.POPULAR) + 2 * (sources == ListSource.NEW)
    order = pc.sort_indices(
        pa.table({"owner": owners, "filler": filler, **entries}),
        [
            ("owner", "ascending"),
            ("filler", "ascending"),
            ("scores", "descending"),
            ("items", "ascending"),
        ],
    ).to_numpy()
    kept = np.arange(len(owners)) - np.searchsorted(owners, owners) < k
    indptr = np.searchsorted(owners[kept], np.arange(len(users) + 1))
    lists = {name: arrow.to_lists(indptr, entries[name].take(order[kept])) for name in names}
    return [arrow.with_columns(users.drop_columns("parts"), **lists)]


Repair = Callable[[pa.RecordBatch], pa.RecordBatch]  # makes a rule hold again


def without_items(
    removed: Shared[pa.Array], repairs: list[Repair], lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Drops the entries of the `removed` ids, keeping the rest in order, and then repairs."""
    kept = ~pc.is_in(lists["items"].flatten(), removed.value).to_numpy(zero_copy_only=False)
    lists = at_entries(
        lists, kept_indptr(arrow.list_indptr(lists["items"]), kept), np.flatnonzero(kept)
    )
    for repair in repairs:
        lists = repair(lists)
    return [lists]


def at_entries(lists: pa.RecordBatch, indptr: Longs, entries: Longs) -> pa.RecordBatch:
    """Takes those entries from every array column. `indptr` divides them among the rows."""
    columns = [
        arrow.to_lists(indptr, each.flatten().take(entries))
        if pa.types.is_list(each.type)
        else each
        for each in lists.columns
    ]
    return pa.record_batch(columns, names=lists.schema.names)
