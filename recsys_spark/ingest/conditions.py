"""Applies a list's SQL condition to the catalogue.

A CSV file's columns are text. Spark would read them as integers to compare with a 5, would put 10
before 9, and would take a spreadsheet's date 46082 for a year. So wherever the condition takes a
column for numbers or dates, it is given a checked and parsed copy.
"""

import logging
import re
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Catalogue
from recsys_spark.engine.spark.frames import analysed
from recsys_spark.errors import ConfigError, InputError, first_line
from recsys_spark.ingest.catalogue import column_spec
from recsys_spark.ingest.condition_text import ConditionText, Mention
from recsys_spark.ingest.condition_types import ISO_DAY, Need, needed_types, with_plain_numbers
from recsys_spark.tables.columns import Field, quoted
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.opening import open_table

log = logging.getLogger(__name__)

_ID = "_item_id"


def read_matching(
    spark: SparkSession, catalogue: Catalogue, condition: str, key: str, warn: bool = False
) -> DataFrame:
    """Returns the `id` of each item whose rows all meet the SQL condition."""
    wanted = column_spec(catalogue)
    table = open_table(spark, catalogue, "catalogue", replace(wanted, only_names=True))
    parse(table, condition, key)
    text = with_plain_numbers(table, ConditionText.tokenize(condition))
    needs = _resolved(table, needed_types(table, text))
    numbers = sorted({each.column for each, need in needs.items() if need is Need.NUMBER})
    table = open_table(spark, catalogue, "catalogue", replace(wanted, numbers=numbers))
    item = Field(table, catalogue.item)
    require_readable(table, catalogue, "catalogue", item)
    table, text = _with_types(table.withColumn(_ID, item.id()), text, needs, key)
    meets = F.coalesce(parse(table, str(text), key), F.lit(False)).alias("meets")
    rows = table.select(F.col(_ID).alias("id"), meets).dropna()
    items = rows.groupBy("id").agg(F.min("meets").alias("all"), F.max("meets").alias("some"))
    if warn and (disputed := items.where(F.col("some") & ~F.col("all")).count()):
        log.warning(
            "%s leaves out %s item(s) of which only some catalogue rows meet it.",
            key,
            f"{disputed:,}",
        )
    return items.where("all").select("id")


def parse(table: DataFrame, condition: str, key: str) -> Column:
    """Raises ConfigError unless the condition fits the table."""
    try:
        expression = F.expr(condition)
        analysed(table.where(expression))
    except AnalysisException as error:
        raise ConfigError(f"{key}: {first_line(error)}") from None
    _refuse_numbers_with_commas(ConditionText.tokenize(condition), key)
    return expression


def _refuse_numbers_with_commas(text: ConditionText, key: str) -> None:
    for at in (at for ordering in text.orderings() for at in text.operands(ordering)):
        if re.fullmatch(r"[+-]?[\d.]+(,[\d.]+)+", text.literal(at) or ""):
            raise ConfigError(
                f"{key} would compare {text.tokens[at]} as text. Write a number as 1234.5, "
                "however the catalogue writes it."
            )


def _resolved(table: DataFrame, needs: dict[Mention, Need]) -> dict[Mention, Need]:
    """Resolves NUMBER_OR_DATE: a column holds dates if any cell is one, and otherwise numbers."""
    unsure = {each.column for each, need in needs.items() if need is Need.NUMBER_OR_DATE}
    by_cells = {
        name: Need.NUMBER if table.where(_is_date(Field(table, name))).isEmpty() else Need.DATE
        for name in unsure
    }
    return {
        each: by_cells[each.column] if need is Need.NUMBER_OR_DATE else need
        for each, need in needs.items()
    }


def _with_types(
    table: DataFrame, text: ConditionText, needs: dict[Mention, Need], key: str
) -> tuple[DataFrame, ConditionText]:
    """Adds the parsed columns, and makes the condition name them where it needs them."""
    names = {each: f"{each.column} as a {need.name.lower()}" for each, need in needs.items()}
    columns: dict[str, Column] = {}
    for each, name in names.items():
        if name not in columns:
            read = _as_numbers if needs[each] is Need.NUMBER else _as_dates
            columns[name] = read(table, each.column, key)
            field = Field(table, each.column)
            columns[field.name] = F.when(~field.is_empty(), field.raw)  # for `is null`
    edits = (each.replaced_by(quoted(name)) for each, name in names.items())
    return table.withColumns(columns) if columns else table, text.edited(*edits)


def _as_numbers(table: DataFrame, name: str, key: str) -> Column:
    field = Field(table, name)
    advice = f"no number. Fix it, or use try_cast({name} as double)"
    _require(table, field, field.number().isNotNull(), key, advice)
    return field.number()


def _as_dates(table: DataFrame, name: str, key: str) -> Column:
    """Checks a column of ISO dates. They stay text, which Spark orders and casts correctly."""
    field = Field(table, name)
    advice = (
        f"no date like 2026-03-15. Save the column that way, or use to_date({name}, 'a pattern')"
    )
    _require(table, field, _is_date(field), key, advice)
    return F.when(~field.is_empty(), F.trim(field.raw))


def _is_date(field: Field) -> Column:
    return F.trim(field.raw).rlike(ISO_DAY) & field.time(None).isNotNull()


def _require(table: DataFrame, field: Field, is_valid: Column, key: str, advice: str) -> None:
    if bad := table.where(~is_valid & ~field.is_empty()).select(field.raw).first():
        raise InputError(f"{key}: '{field.name}' holds {bad[0][:40]!r}, which is {advice}.")
