"""The mapping between text ids and dense indices, which are in the order of the ids' bytes."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame

from recsys_spark.engine import arrow


@dataclass(frozen=True)
class IdMap:
    table: DataFrame  # columns: index, id
    size: int

    @cached_property
    def ids(self) -> pa.Array:
        """Every id in index order, on the driver. Use it for items only."""
        return arrow.collect(self.table).sort_by("index")["id"]
