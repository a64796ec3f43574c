"""Reads the tables of pairs: the friend graph, users' segments and stores, and stores' stock."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import InputTable
from recsys_spark.config.recommend import Friends, Segments
from recsys_spark.tables.columns import ColumnSpec, Field
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.opening import open_table


def column_spec(table: InputTable, key: str) -> ColumnSpec:
    names = table.model_dump(include={"user", "item", "friend", "column"})
    ids = [column for name, column in names.items() if name != "column"]
    return ColumnSpec({f"{key}.{name}": column for name, column in names.items()}, ids=ids)


def read_friends(spark: SparkSession, friends: Friends) -> DataFrame:
    """Returns the distinct links, in both directions if `mutual`. Columns: user, friend."""
    links = _read_pairs(spark, friends, "recommend.friends").toDF("user", "friend")
    return (links.union(links.select("friend", "user")) if friends.mutual else links).distinct()


def read_segments(spark: SparkSession, segments: Segments) -> DataFrame:
    """Returns the memberships; a user may have several. Columns: user, segment."""
    return _read_pairs(spark, segments, "recommend.segments").toDF("user", "segment").distinct()


def read_with_store(spark: SparkSession, table: InputTable, key: str, side: str) -> DataFrame:
    """Returns the columns `side` and store. Stores are trimmed and in lower case, so they join."""
    pairs = _read_pairs(spark, table, key).select("first", F.lower(F.trim("second")))
    return pairs.toDF(side, "store").where("store != ''")


def _read_pairs(spark: SparkSession, table: InputTable, key: str) -> DataFrame:
    wanted = column_spec(table, key)
    frame = open_table(spark, table, key, wanted)
    fields = [Field(frame, name) for name in wanted.columns.values()]
    require_readable(frame, table, key, *fields)
    return frame.select(*(field.id() for field in fields)).toDF("first", "second").dropna()
