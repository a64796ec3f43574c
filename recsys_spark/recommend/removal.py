"""Removes items from finished lists, on the executors."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.lists import kept_indptr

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
