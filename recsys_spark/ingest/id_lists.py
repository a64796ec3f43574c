"""Tables that list ids, such as block lists. One unreadable row would change what they mean."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import IdList, Table
from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, Field, Wanted
from recsys_spark.ingest.encodings import is_undecodable, not_decodable
from recsys_spark.ingest.tables import open_table


def read_ids(spark: SparkSession, ids: IdList, key: str, side: str) -> DataFrame:
    """One column, named `side`. An id counts as typed, and also without outer spaces."""
    table = open_table(spark, ids, key, wanted_of(ids, key))
    field = Field(table, ids.column)
    require_readable(table, ids, key, field)
    as_typed_and_trimmed = F.explode(F.array(field.id(), F.trim(field.id())))
    return table.select(as_typed_and_trimmed.alias(side)).dropna().distinct()


def wanted_of(ids: IdList, key: str) -> Wanted:
    return Wanted({f"{key}.column": ids.column})


def require_readable(frame: DataFrame, table: Table, key: str, *ids: Field) -> None:
    bad = F.col(MALFORMED).isNotNull()
    for field in ids:
        bad |= ~field.is_empty() & (field.id().isNull() | is_undecodable(field.id()))
    row = frame.where(bad).select(*(field.text() for field in ids)).first()
    if row and "\ufffd" in "".join(filter(None, row)):
        raise not_decodable(key, table, key)
    if row:
        raise InputError(
            f"{key}: the row of {row[0]!r} cannot be read. Give each row the header's fields, "
            "and quote a field that holds the separator."
        )
