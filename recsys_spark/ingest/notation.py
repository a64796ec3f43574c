"""Settles how a table writes its numbers and times, from all of its rows.

The answers go into the columns' metadata, where `columns.Field` finds them.
"""

from collections import defaultdict

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Table
from recsys_spark.ingest import numbers, times
from recsys_spark.ingest.columns import MALFORMED, Field, Wanted, quoted

Forms = dict[str, tuple[int, str]]  # how many values have each form, and one of them

_NUMBERS = ""  # the numbers of all columns are counted together, under a name that no column has
_SAMPLE_ROWS = 10_000


def with_notation(frame: DataFrame, table: Table, key: str, wanted: Wanted) -> DataFrame:
    counted, timed = (
        [field for name in names if (field := Field(frame, name)).is_text]
        for names in (wanted.numbers, wanted.times)
    )
    forms = [(field.name, field, times.form_of(field.raw, field.time(None))) for field in timed]
    if not table.decimal:
        forms += [(_NUMBERS, field, numbers.form_of(field.raw)) for field in counted]
    found = _survey(frame, forms) if forms else {}
    semicolons = any(field.separator == ";" for field in counted)
    decimal = table.decimal or numbers.decimal_mark(found.get(_NUMBERS, {}), semicolons, key)
    notations = {field.name: {"decimal": decimal} for field in counted if decimal}
    for field in timed:
        if order := times.order_of(
            found.get(field.name, {}), field.name, f"{key.split('.')[0]}.time_format"
        ):
            notations[field.name] = {"order": order}
    columns = (
        F.col(quoted(name)).alias(name, metadata=notations.get(name, {})) for name in frame.columns
    )
    return frame.select(*columns) if notations else frame


def _survey(frame: DataFrame, forms: list[tuple[str, Field, Column]]) -> dict[str, Forms]:
    """A program wrote a typed table, so there a sample shows whether a scan is needed."""
    typed = not any(field.separator for _, field, _ in forms)
    if typed and not _count(frame.limit(_SAMPLE_ROWS), forms):
        return {}
    return _count(frame, forms)


def _count(frame: DataFrame, forms: list[tuple[str, Field, Column]]) -> dict[str, Forms]:
    cells = (
        F.struct(F.lit(name).alias("name"), form.alias("form"), field.raw.alias("value"))
        for name, field, form in forms
    )
    values = frame.where(F.col(MALFORMED).isNull()).select(F.inline(F.array(*cells)))
    groups = values.dropna(subset="form").groupBy("name", "form").agg(F.count("*"), F.min("value"))
    found: dict[str, Forms] = defaultdict(dict)
    for name, form, count, example in groups.collect():
        found[name][form] = count, example[:40]
    return found
