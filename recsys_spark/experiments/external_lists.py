"""Reads recommendation lists made by another system, to serve as an experiment's strategy."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.config.experiment import ExternalLists
from recsys_spark.errors import InputError
from recsys_spark.io.tables.columns import ColumnSpec, Field, find_columns, folded, quoted
from recsys_spark.io.tables.id_lists import require_readable
from recsys_spark.io.tables.opening import open_table
from recsys_spark.recommend.side_tables import SideTables


def column_spec(lists: ExternalLists, key: str) -> ColumnSpec:
    names = lists.model_dump(include={"user", "item", "rank", "score"}, exclude_none=True)
    numbers = [name for name in (lists.rank, lists.score) if name]
    return ColumnSpec({f"{key}.{name}": column for name, column in names.items()}, numbers)


def read_lists(
    spark: SparkSession, lists: ExternalLists, key: str, k: int, side_tables: SideTables
) -> DataFrame:
    """Returns the first `k` eligible items of each user's list, scored 1 / position.

    Columns: user, items, scores, sources.
    """
    entries = _entries(open_table(spark, lists, key, column_spec(lists, key)), lists, key).dropna()
    once = side_tables.eligible(entries).groupBy("user", "id").agg(F.min("order").alias("order"))
    best = F.slice(F.sort_array(F.collect_list(F.struct("order", "id")))["id"], 1, k)
    return (
        once.groupBy("user")
        .agg(best.alias("items"))
        .select(
            "user",
            "items",
            F.transform("items", lambda _, at: (1 / (at + 1)).cast("float")).alias("scores"),
            F.array_repeat(F.lit("outside"), F.size("items")).alias("sources"),
        )
    )


def _entries(table: DataFrame, lists: ExternalLists, key: str) -> DataFrame:
    """Returns a row for each listed item. Columns: user, order (lowest first), id."""
    user, (name,) = Field(table, lists.user), find_columns(table.columns, {key: lists.item})
    if isinstance(table.schema[name].dataType, ArrayType):
        require_readable(table, lists, key, user)
        items = F.posexplode(F.col(quoted(name)).cast("array<string>"))
        return table.select(user.id(), items).toDF("user", "order", "id")
    item = Field(table, name)
    require_readable(table, lists, key, user, item)
    rank = lists.rank or (
        "rank" if "rank" in map(folded, table.columns) and not lists.score else None
    )
    if not (column := rank or lists.score):
        raise InputError(f"{key}: rows have no order. Name the column of it as `rank` or `score`.")
    order = Field(table, column).number() * (1 if rank else -1)
    if bad := table.where(order.isNull() & ~item.is_empty()).count():
        raise InputError(f"{key}: {bad:,} row(s) have no number in '{column}'. Mend them.")
    return table.select(user.id(), order, item.id()).toDF("user", "order", "id")
