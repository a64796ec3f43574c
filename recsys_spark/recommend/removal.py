"""Removes items from finished lists, on the executors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast

from recsys_spark.spark import arrow


def without_items(removed: Broadcast[pa.Array], lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Drops the entries of the `removed` ids from every array column, keeping the rest in order."""
    kept = pc.invert(pc.is_in(lists["items"].flatten(), removed.value))
    kept_so_far = np.concatenate([[0], np.cumsum(kept.to_numpy(zero_copy_only=False))])
    indptr = kept_so_far[np.concatenate([[0], np.cumsum(arrow.lengths_of(lists["items"]))])]
    columns = [
        arrow.lists_of(indptr, each.flatten().filter(kept)) if pa.types.is_list(each.type) else each
        for each in lists.columns
    ]
    return [pa.record_batch(columns, names=lists.schema.names)]
