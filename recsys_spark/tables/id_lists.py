"""Reads tables of ids, such as block lists. Any unreadable row is an error.

Skipping a row would silently change what the list means.
"""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import IdList, InputTable
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field
from recsys_spark.tables.failures import is_undecodable, not_decodable
from recsys_spark.tables.listing import file_name, shown
from recsys_spark.tables.opening import open_table


def read_ids(spark: SparkSession, ids: IdList, key: str, side: str) -> DataFrame:
    """Returns the distinct ids in a column named `side`, both as written and trimmed."""
    table = open_table(spark, ids, key, column_spec(ids, key))
    field = Field(table, ids.column)
    require_readable(table, ids, key, field)
    as_typed_and_trimmed = F.explode(F.array(field.id(), F.trim(field.id())))
    return table.select(as_typed_and_trimmed.alias(side)).dropna().distinct()


def column_spec(ids: IdList, key: str) -> ColumnSpec:
    return ColumnSpec({f"{key}.column": ids.column}, ids=[ids.column])


def is_unreadable(*ids: Field) -> Column:
    """Whether a row is malformed, or has an unreadable value in `ids`."""
    bad = F.col(MALFORMED).isNotNull()
    for field in ids:
        bad |= ~field.is_empty() & (field.id().isNull() | is_undecodable(field.id()))
    return bad


def require_readable(frame: DataFrame, table: InputTable, key: str, *ids: Field) -> None:
    """Raises InputError if any row is malformed, or has an unreadable value in `ids`."""
    file = file_name(frame) if table.path else F.lit("")
    undecodable = is_undecodable(F.concat_ws("", *(field.text() for field in ids)))
    rows = frame.where(is_unreadable(*ids)).select(file, undecodable).toDF("file", "undecodable")
    if not (first := rows.first()):
        return
    if first.undecodable:
        raise not_decodable(key, table, key)
    counts = F.count("*"), F.max("undecodable")  # Spark refuses to read MALFORMED alone
    count = rows.where(F.col("file") == first.file).agg(*counts).collect()[0][0]
    raise InputError(
        f"{key}: {count:,} row(s) of {shown(first.file) or 'the table'} cannot be read for "
        f"'{ids[0].name}'. Give each row the header's fields, and quote a field that holds the "
        "separator."
    )
