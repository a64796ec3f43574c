"""The executors' half of a fold-in."""

from typing import Any

import pyarrow as pa
from pyspark import Broadcast

from recsys_spark import arrow
from recsys_spark.encoding.histories import unpack
from recsys_spark.kernels.objective import Rows
from recsys_spark.live.solving import ItemSide


def solve_users(side: Broadcast[ItemSide], histories: Any) -> list[Any]:
    (starts, items), (_, ratings) = unpack(histories, "items"), unpack(histories, "ratings")
    vectors = arrow.rows_as_lists(side.value.solve(Rows(starts, items, ratings)))
    return [pa.record_batch({"index": histories["index"], "features": vectors})]
