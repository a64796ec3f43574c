"""Reads recommendation lists made by another system, to serve, to rank or to evaluate."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.config.inputs import ExternalLists
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec, Field, find_columns, folded, quoted
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.opening import open_table


def column_spec(lists: ExternalLists, key: str) -> ColumnSpec:
    names = lists.model_dump(include={"user", "item", "rank", "score", "day"}, exclude_none=True)
    numbers = [name for name in (lists.rank, lists.score) if name]
    days = [names["day"]] if "day" in names else []
    return ColumnSpec(
        {f"{key}.{name}": column for name, column in names.items()}, numbers, times=days
    )


def read_lists(
    spark: SparkSession,
    lists: ExternalLists,
    key: str,
    k: int,
    eligible: Callable[[DataFrame], DataFrame] = lambda items: items,
) -> DataFrame:
    """Returns the first `k` eligible items of each user's list, scored 1 / position.

    Columns: user, items, scores, sources.
    """
    entries = eligible(read_entries(spark, lists, key))
    once = entries.groupBy("user", "id").agg(F.min("order").alias("order"))
    best = F.slice(F.sort_array(F.collect_list(F.struct("order", "id")))["id"], 1, k)
    scores = F.transform("items", lambda _, at: (1 / (at + 1)).cast("float"))
    sources = F.array_repeat(F.lit("outside"), F.size("items"))
    by_user = once.groupBy("user").agg(best.alias("items"))
    return by_user.withColumns({"scores": scores, "sources": sources})


def read_entries(spark: SparkSession, lists: ExternalLists, key: str) -> DataFrame:
    """Returns a row for each listed item. Columns: user, order (lowest first), id, and any day."""
    table = open_table(spark, lists, key, column_spec(lists, key))
    day = F.lit(None).cast("date")
    if column := getattr(lists, "day", None):
        day = F.to_date(Field(table, column).time(None))
        if bad := table.where(day.isNull()).count():
            raise InputError(f"{key}: {bad:,} row(s) have no day in '{column}'. Fix them.")
    entries = table.select(*_entry(table, lists, key), day).toDF("user", "order", "id", "day")
    return entries.dropna(subset=["user", "order", "id"])


def _entry(table: DataFrame, lists: ExternalLists, key: str) -> list[Column]:
    user, (name,) = Field(table, lists.user), find_columns(table.columns, {key: lists.item})
    if isinstance(table.schema[name].dataType, ArrayType):
        require_readable(table, lists, key, user)
        items = F.posexplode(F.col(quoted(name)).cast("array<string>"))
        return [user.id(), items]
    item = Field(table, name)
    require_readable(table, lists, key, user, item)
    rank = lists.rank or (
        "rank" if "rank" in map(folded, table.columns) and not lists.score else None
    )
    if not (column := rank or lists.score):
        raise InputError(f"{key}: rows have no order. Name the column of it as `rank` or `score`.")
    order = Field(table, column).number() * (1 if rank else -1)
    if bad := table.where(order.isNull() & ~item.is_empty()).count():
        raise InputError(f"{key}: {bad:,} row(s) have no number in '{column}'. Fix them.")
    return [user.id(), order, item.id()]
