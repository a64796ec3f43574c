"""Encodes a DataFrame's ratings in Spark's cache, where the job would write them to its run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import unpack
from recsys_spark.dataset.stage import Encoded, encode
from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.spark import internals


@dataclass(frozen=True)
class CachedEncoded(Encoded):
    """Gives ALS the cached batches themselves, since each query would convert them to rows.

    It is valid until the cache of its `pairs` is closed. Every user has a rating.
    """

    tables: dict[str, Any] = field(kw_only=True)  # as `encode` made them, by name

    @classmethod
    def of(cls, spark: SparkSession, pairs: UserBlocks) -> "CachedEncoded":
        tables: dict[str, Any] = {}

        def store(name: str, table: DataFrame | Batches | pa.Table) -> DataFrame:
            tables[name] = table
            if isinstance(table, pa.Table):
                sent, once = pairs.cache.broadcast(table), spark.sparkContext.parallelize([0], 1)
                schema = internals.spark_schema(table.schema)
                table = Batches(once.flatMap(lambda _: sent.value.to_batches()), (), schema)
            assert isinstance(table, Batches)
            return table.frame(spark)

        return cls(**vars(encode(pairs, 0.0, store)), tables=tables)

    @cached_property
    def stats(self) -> pa.RecordBatch:
        return self.tables["item_stats"].to_batches()[0]

    def ids_of(self, side: str) -> pa.Array:
        """Collects the ids of `users` or `items`, by index. The caller checks that they fit."""
        if isinstance(table := self.tables[side], Batches):
            table = pa.Table.from_batches(table.rdd().collect())
        return table["id"].combine_chunks()

    def user_counts(self) -> Batches:
        return self.tables["histories"].map(_counts, "index int, ratings long")

    def training_rows(self, with_days: bool = False, start: DataFrame | None = None) -> Batches:
        if start is not None:
            return super().training_rows(with_days, start)
        schema = "index int, items binary, ratings binary, key long"
        return self.tables["histories"].map(_keyed_by_index, schema)


def _counts(histories: pa.RecordBatch) -> list[pa.RecordBatch]:
    counts = np.diff(unpack(histories, "items")[0])
    return [pa.record_batch({"index": histories["index"], "ratings": counts})]


def _keyed_by_index(histories: pa.RecordBatch) -> list[pa.RecordBatch]:
    rows = histories.select(["index", "items", "ratings"])
    return [rows.append_column("key", rows["index"].cast(pa.int64()))]
