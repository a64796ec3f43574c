"""Removes items from finished lists, on the executors."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast

from recsys_spark.kernels.lists import indptr_of
from recsys_spark.spark import arrow


def without_items(removed: Broadcast[pa.Array], lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Drops the entries of the `removed` ids from every array column, keeping the rest in order."""
    kept = pc.invert(pc.is_in(lists["items"].flatten(), removed.value))
    indptr = indptr_of(arrow.offsets_of(lists["items"]), kept.to_numpy(zero_copy_only=False))
    columns = [
        arrow.lists_of(indptr, each.flatten().filter(kept)) if pa.types.is_list(each.type) else each
        for each in lists.columns
    ]
    return [pa.record_batch(columns, names=lists.schema.names)]
