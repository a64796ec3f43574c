"""The `recommendFor...` methods: the best of one side for each row of the other."""

from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType, StructField, StructType

from recsys_spark.engine.base import Table
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.engine import SparkTable, from_frame
from recsys_spark.errors import ConfigError
from recsys_spark.estimator import ids, tasks
from recsys_spark.estimator.factors import Factors
from recsys_spark.recommend.editing import merge_shards


class IdSide(NamedTuple):
    factors: Factors
    column: str  # of its ids, in the caller's tables and in the result

    def ids_in(self, dataset: DataFrame) -> DataFrame:
        return dataset.select(ids.as_key(dataset, self.column, self.factors.id_type).alias("id"))


def recommend(
    queries: IdSide, targets: IdSide, k: int, subset: DataFrame | None, exclude: DataFrame | None
) -> DataFrame:
    if isinstance(k, bool) or not hasattr(k, "__index__") or k < 1:
        raise ConfigError(f"Ask for a whole number of at least 1 in each list, not {k!r}.")
    table: Table = queries.factors.table
    if subset is not None:
        table = table.join(from_frame(queries.ids_in(subset)), "id", "semi")
    if exclude is not None:
        table = table.join(from_frame(_excluded(exclude, queries, targets)), "id", "left")
    id_fields = queries.factors.table.schema.field("id"), targets.factors.table.schema.field("id")
    lists = pa.schema(
        [id_fields[0], ("items", pa.list_(id_fields[1].type)), ("scores", pa.list_(pa.float32()))]
    )
    parts = [
        table.map(partial(tasks.best_for, shard, int(k)), lists) for shard in targets.factors.shards
    ]
    schema, layout = (
        _schema(queries, targets),
        partial(tasks.as_mllib, queries.column, targets.column),
    )
    merged = merge_shards(parts, int(k)).map(layout, internals.arrow_schema(schema))
    assert isinstance(merged, SparkTable)
    return merged.frame(schema)


def _excluded(pairs: DataFrame, queries: IdSide, targets: IdSide) -> DataFrame:
    """Columns: id, and the ids that its list must not hold as `excluded`."""
    own, other = (
        ids.as_key(pairs, side.column, side.factors.id_type) for side in (queries, targets)
    )
    other_id = F.expr(f"try_cast(other AS {targets.factors.id_type.simpleString()})")
    pairs = pairs.select(own.alias("id"), other.alias("other"))
    return pairs.groupBy("id").agg(F.collect_list(other_id).alias("excluded"))


def _schema(queries: IdSide, targets: IdSide) -> StructType:
    entry = StructType().add(targets.column, targets.factors.id_type).add("rating", FloatType())
    own = StructField(queries.column, queries.factors.id_type, nullable=False)
    return StructType([own, StructField("recommendations", ArrayType(entry))])
