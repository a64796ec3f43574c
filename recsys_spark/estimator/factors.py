"""One side of a fitted model: each user's or item's real id with its vector."""

import math
from functools import cached_property, partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, FloatType, StructField, StructType

from recsys_spark.engine.base import Budget, Shared
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.engine import SparkEngine, SparkTable, from_frame
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import total_cores
from recsys_spark.estimator import tasks
from recsys_spark.estimator.tasks import FactorShard

_ID_BYTES = 64
_PARTS_PER_CORE = 2


class Factors:
    def __init__(
        self,
        table: SparkTable,
        width: int,
        whole: Shared[FactorShard] | None = None,
        schema: StructType | None = None,
    ) -> None:
        """`table` has the columns id and features. `whole` has its rows, if they were broadcast."""
        self.table, self.width, self._whole = table, width, whole
        self.frame = table.frame(schema)

    @classmethod
    def from_frame(cls, frame: DataFrame, width: int) -> "Factors":
        return cls(from_frame(frame), width)

    @classmethod
    def from_rows(cls, spark: SparkSession, rows: pa.RecordBatch, width: int) -> "Factors":
        """Keeps the rows in a broadcast, which outlives any executor."""
        engine, parts = SparkEngine(spark), _PARTS_PER_CORE * total_cores(spark)
        whole = engine.share(FactorShard(rows, width))
        kind = internals.spark_schema(rows.schema)["id"].dataType
        features = StructField("features", ArrayType(FloatType(), containsNull=False))
        schema = StructType([StructField("id", kind, nullable=False), features])
        if is_remote(spark):
            numbers = spark.range(0, parts, 1, parts).toDF("part")
        else:  # Spark would take a table from `spark.range` for a tiny one, and broadcast it
            each = spark.sparkContext.parallelize([*zip(range(parts))], parts)
            numbers = spark.createDataFrame(each, "part int")
        table = from_frame(numbers).map(partial(tasks.part_rows, whole, parts), rows.schema)
        return cls(table, width, whole, schema)

    @property
    def id_type(self) -> DataType:
        return self.frame.schema["id"].dataType

    @cached_property
    def shards(self) -> list[Shared[FactorShard]]:
        """All rows, in as few broadcasts as fit. The driver collects one at a time."""
        if self._whole:
            return [self._whole]
        engine = self.table.engine
        count = shards_for(self.frame.count(), self.width, engine.budget)
        number = F.pmod(F.xxhash64("id"), F.lit(count))
        parts = (from_frame(self.frame.where(number == each)).collect() for each in range(count))
        return [engine.share(FactorShard(rows, self.width)) for rows in parts if rows]


def shards_for(rows: int, width: int, budget: Budget) -> int:
    return math.ceil(rows * (4 * width + _ID_BYTES) / budget.shared_bytes)
