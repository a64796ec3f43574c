"""Reads the friend graph and the users' segments."""

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.recommend import Friends, Segments
from recsys_spark.io.tables.columns import ColumnSpec, Field
from recsys_spark.io.tables.id_lists import require_readable
from recsys_spark.io.tables.opening import open_table


def column_spec(table: Friends | Segments, key: str) -> ColumnSpec:
    names = table.model_dump(include={"user", "friend", "column"})
    ids = [column for name, column in names.items() if name != "column"]
    return ColumnSpec({f"{key}.{name}": column for name, column in names.items()}, ids=ids)


def read_friends(spark: SparkSession, friends: Friends) -> DataFrame:
    """Returns the distinct links, in both directions if `mutual`. Columns: user, friend."""
    links = _read_pairs(spark, friends, "recommend.friends").toDF("user", "friend")
    return (links.union(links.select("friend", "user")) if friends.mutual else links).distinct()


def read_segments(spark: SparkSession, segments: Segments) -> DataFrame:
    """Returns the memberships; a user may have several. Columns: user, segment."""
    return _read_pairs(spark, segments, "recommend.segments").toDF("user", "segment").distinct()


def _read_pairs(spark: SparkSession, table: Friends | Segments, key: str) -> DataFrame:
    wanted = column_spec(table, key)
    frame = open_table(spark, table, key, wanted)
    fields = [Field(frame, name) for name in wanted.columns.values()]
    require_readable(frame, table, key, *fields)
    return frame.select(*(field.id() for field in fields)).toDF("first", "second").dropna()
