"""Solves the user vectors of a fold-in, on the executors."""

import pyarrow as pa
from pyspark import Broadcast

from recsys_spark.dataset.histories import unpack
from recsys_spark.engine import arrow
from recsys_spark.inference.solving import ItemSide
from recsys_spark.kernels.objective import Csr


def solve_users(side: Broadcast[ItemSide], histories: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Returns the vector of each history. Columns: index, features."""
    (indptr, items), (_, ratings) = unpack(histories, "items"), unpack(histories, "ratings")
    vectors = arrow.rows_as_lists(side.value.solve(Csr(indptr, items, ratings)))
    return [pa.record_batch({"index": histories["index"], "features": vectors})]
