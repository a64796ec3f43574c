"""Takes items out of finished lists, on the executors."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast

from recsys_spark.spark import arrow


def without_items(removed: Broadcast[Any], lists: Any) -> list[Any]:
    """Every array column loses the same entries, and the others keep their order."""
    kept = pc.invert(pc.is_in(lists["items"].flatten(), removed.value))
    kept_so_far = np.concatenate([[0], np.cumsum(kept.to_numpy(zero_copy_only=False))])
    indptr = kept_so_far[np.concatenate([[0], np.cumsum(arrow.lengths_of(lists["items"]))])]
    columns = [
        arrow.lists_of(indptr, each.flatten().filter(kept)) if pa.types.is_list(each.type) else each
        for each in lists.columns
    ]
    return [pa.record_batch(columns, names=lists.schema.names)]
