"""The `recommendFor...` methods: the best of one side for each row of the other."""

from functools import partial, reduce
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType, StructField, StructType

from recsys_spark.engine.arrow import Batches
from recsys_spark.errors import ConfigError
from recsys_spark.estimator import ids, tasks
from recsys_spark.estimator.factors import Factors
from recsys_spark.tables.columns import quoted


class Side(NamedTuple):
    factors: Factors
    column: str  # of its ids, in the caller's tables and in the result

    def ids_in(self, dataset: DataFrame) -> DataFrame:
        return dataset.select(ids.as_key(dataset, self.column, self.factors.id_type).alias("id"))


def recommend(
    queries: Side, targets: Side, k: int, subset: DataFrame | None, exclude: DataFrame | None
) -> DataFrame:
    if isinstance(k, bool) or not hasattr(k, "__index__") or k < 1:
        raise ConfigError(f"Ask for a whole number of at least 1 in each list, not {k!r}.")
    table = queries.factors.table
    if subset is not None:
        table = Batches.of(table.frame().join(queries.ids_in(subset), "id", "left_semi"))
    if exclude is not None:
        table = Batches.of(table.frame().join(_excluded(exclude, queries, targets), "id", "left"))
    names, schema = (queries.column, targets.column), _schema(queries, targets)
    parts = [
        table.map(partial(tasks.best_for, shard, int(k), names), schema).frame()
        for shard in targets.factors.shards
    ]
    return parts[0] if len(parts) == 1 else _merged(parts, int(k), queries.column)


def _excluded(pairs: DataFrame, queries: Side, targets: Side) -> DataFrame:
    """Columns: id, and the ids that its list must not hold as `excluded`."""
    own, other = (
        ids.as_key(pairs, side.column, side.factors.id_type) for side in (queries, targets)
    )
    other_id = F.expr(f"try_cast(other AS {targets.factors.id_type.simpleString()})")
    pairs = pairs.select(own.alias("id"), other.alias("other"))
    return pairs.groupBy("id").agg(F.collect_list(other_id).alias("excluded"))


def _schema(queries: Side, targets: Side) -> StructType:
    entry = StructType().add(targets.column, targets.factors.id_type).add("rating", FloatType())
    own = StructField(queries.column, queries.factors.id_type, nullable=False)
    return StructType([own, StructField("recommendations", ArrayType(entry))])


def _merged(parts: list[DataFrame], k: int, key: str) -> DataFrame:
    """Keeps the best of each query's lists from all shards."""
    entries = F.flatten(F.collect_list("recommendations"))
    in_order = F.array_sort(entries, lambda a, b: F.signum(b["rating"] - a["rating"]).cast("int"))
    by_query = reduce(DataFrame.union, parts).groupBy(quoted(key))
    return by_query.agg(F.slice(in_order, 1, k).alias("recommendations"))
