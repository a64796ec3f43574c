"""Finds the items with the highest cosines to each item of a block, in tasks."""

import numpy as np
from pyspark import Broadcast

from recsys_spark.engine.spark.resources import task_threads
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Seen
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.ranges import Ranges


def nearest(units: Broadcast[Floats], ranges: Ranges, most: int, block: int) -> tuple[int, Csr]:
    """Returns the block's first item, and each item's neighbours. `units` has unit vectors."""
    from recsys_spark.kernels.top_k import ItemVectors, top_k  # the driver need not import numba

    first, stop = map(int, ranges.bounds[block : block + 2])
    indices = np.arange(ranges.size, dtype=np.int32)
    itself = Seen(np.arange(stop - first + 1), indices[first:stop])
    items = ItemVectors(indices, units.value)
    return first, Csr(*top_k(units.value[first:stop], items, itself, most, task_threads()))
