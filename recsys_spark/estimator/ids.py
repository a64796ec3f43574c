"""Which columns may hold ids, and how their values are compared with a model's."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, IntegerType, IntegralType, NumericType, StringType

from recsys_spark.errors import InputError, suggest
from recsys_spark.tables.columns import quoted


def column_type(dataset: DataFrame, name: str) -> DataType:
    """Spark itself would take a missing column `user` for the function of that name."""
    found = [field for field in dataset.schema if field.name.lower() == name.lower()]
    if len(found) != 1:
        raise InputError(
            f"The DataFrame has no single column '{name}'.{suggest(name, dataset.columns)} "
            "Set userCol, itemCol and ratingCol to its names."
        )
    return found[0].dataType


def id_or_null(dataset: DataFrame, name: str) -> Column:
    """Text as it is, and a number as an integer. A fraction, NaN or infinity becomes null."""
    kind, column = column_type(dataset, name), F.col(quoted(name))
    if isinstance(kind, StringType | IntegerType):
        return column
    if isinstance(kind, IntegralType):
        return column.cast("long")
    if not isinstance(kind, NumericType):
        raise InputError(f"'{name}' is {kind.simpleString()}. Cast ids to an integer or a string.")
    whole = F.expr(f"try_cast({quoted(name)} AS long)")
    return F.when(whole == column, whole)


def as_key(dataset: DataFrame, name: str, of_model: DataType) -> Column:
    """As `id_or_null`, in a type that compares exactly with the model's ids."""
    column = id_or_null(dataset, name)
    if isinstance(of_model, StringType):
        return column.cast("string")
    if isinstance(column_type(dataset, name), StringType):
        return F.expr(f"try_cast({quoted(name)} AS long)")
    return column


def checked(dataset: DataFrame, name: str, of_model: DataType) -> Column:
    """As `as_key`, in the model's own type. An id that has no such value fails the query."""
    key = as_key(dataset, name, of_model)
    if isinstance(of_model, IntegerType):
        beyond = f"'{name}' has ids beyond the model's 32 bits. Drop those rows, or use strings."
        key = F.when(~key.between(-(2**31), 2**31 - 1), F.raise_error(beyond)).otherwise(key)
    return F.when(key.isNull(), F.raise_error(bad_ids(name))).otherwise(key.cast(of_model))


def bad_ids(name: str) -> str:
    return f"'{name}' has ids that are null or not whole. Drop or fix those rows."
