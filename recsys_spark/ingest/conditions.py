"""Applies a list's SQL condition to the catalogue.

A CSV file's columns are text. Spark would read them as integers to compare with a 5, and would take
a spreadsheet's date 46082 for a year. So the columns beside a number or a date are checked first.
"""

import re
from dataclasses import replace
from datetime import date

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Catalogue
from recsys_spark.errors import ConfigError, InputError, first_line
from recsys_spark.ingest.catalogue import column_spec
from recsys_spark.io.tables.columns import Field
from recsys_spark.io.tables.id_lists import require_readable
from recsys_spark.io.tables.opening import open_table

_ID = "_item_id"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_SIGN = r"\s*[-+*/<>=!]+\s*"
_BEFORE_A_VALUE = rf"({_SIGN}|(\s+not)?\s+(between|in)[\s(]+)"
_GIVES_A_DATE = r"\b(date_?(add|sub)|add_months|to_date|date)\s*\("
_TAKES_A_DATE = rf"({_GIVES_A_DATE}|\b(date_?diff|months_between|year|month)\s*\()"
_DAY = rf"((date\s*|timestamp\s*)?'(\{{date\}}|{_ISO_DAY})[^']*'|current_date(\(\))?)"


def read_matching(
    spark: SparkSession, catalogue: Catalogue, condition: str, day: date, key: str
) -> DataFrame:
    """Returns the `id` of each item that has a row which meets the SQL condition."""
    wanted = column_spec(catalogue)
    columns = open_table(spark, catalogue, "catalogue", replace(wanted, only_names=True)).columns
    numbers = [name for name in columns if _is_used_as_a_number(name, condition)]
    table = open_table(spark, catalogue, "catalogue", replace(wanted, numbers=numbers))
    item = Field(table, catalogue.item)
    require_readable(table, catalogue, "catalogue", item)
    texts = [field for name in numbers if (field := Field(table, name)).is_text]
    for field in texts:
        _require(table, field, field.number().isNotNull(), key, "no number. Mend it")
    for name in columns:
        if _is_used_as_a_date(name, condition) and (field := Field(table, name)).is_text:
            advice = f"no date like 2026-03-15. Mend it, or use to_date({name}, 'its format')"
            _require(table, field, field.raw.rlike(f"^{_ISO_DAY}"), key, advice)
    table = table.withColumns({_ID: item.id(), **{field.name: field.number() for field in texts}})
    return matching(table, condition, day, key).select(F.col(_ID).alias("id")).dropna().distinct()


def matching(table: DataFrame, condition: str, day: date, key: str) -> DataFrame:
    """`day` takes the place of {date}."""
    try:
        return table.where(F.expr(condition.replace("{date}", str(day))))
    except AnalysisException as error:
        raise ConfigError(f"{key}: {first_line(error)}") from None


def _require(table: DataFrame, field: Field, is_valid: Column, key: str, advice: str) -> None:
    if bad := table.where(~is_valid & ~field.is_empty()).select(field.raw).first():
        raise InputError(f"{key}: '{field.name}' holds {bad[0][:40]!r}, which is {advice}.")


def _is_used_as_a_number(column: str, condition: str) -> bool:
    name, code = _pattern_of(column), re.sub(r"'[^']*'|\"[^\"]*\"", "''", condition)
    uses = rf"{name}{_BEFORE_A_VALUE}-?\.?\d|\b\d+\.?{_SIGN}{name}"
    return bool(re.search(uses, code, re.IGNORECASE))


def _is_used_as_a_date(column: str, condition: str) -> bool:
    name = _pattern_of(column)
    uses = (
        rf"{name}{_BEFORE_A_VALUE}({_DAY}|{_GIVES_A_DATE})",
        rf"({_DAY}|{_GIVES_A_DATE}[^()]*\)){_SIGN}{name}",
        rf"{_TAKES_A_DATE}\s*({_DAY}\s*,\s*)?{name}\s*(\)|,\s*(-?\d|{_DAY}))",
    )
    return bool(re.search("|".join(uses), condition.replace('"', "'"), re.IGNORECASE))


def _pattern_of(column: str) -> str:
    return rf"(?<![\w.])`?{re.escape(column)}`?(?!\w)"
