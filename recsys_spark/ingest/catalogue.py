"""Reads the item catalogue: titles, categories and keywords."""

import re

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.config.inputs import Catalogue
from recsys_spark.io.tables.columns import ColumnSpec, Field, find_columns, folded, quoted
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.io.tables.id_lists import require_readable
from recsys_spark.io.tables.opening import open_table


def column_spec(catalogue: Catalogue, has_other_use: bool = True) -> ColumnSpec:
    named = catalogue.model_dump(include={"item", "title", "categories", "keywords"})
    # Without content columns, and unless a condition reads it, its only use is titles.
    if not (catalogue.categories or catalogue.keywords or has_other_use):
        named["title"] = catalogue.title or "title"
    columns = {f"catalogue.{key}": name for key, name in named.items() if name}
    return ColumnSpec(columns, ids=[catalogue.item])


def read_titles(spark: SparkSession, catalogue: Catalogue) -> DataFrame:
    """Returns a row for each item. Columns: item, and its most frequent title, or null."""
    table = open_table(spark, catalogue, "catalogue", column_spec(catalogue))
    title = F.lit(None).cast("string")
    if catalogue.title or "title" in map(folded, table.columns):
        title = Field(table, catalogue.title or "title").text()
    rows = table.groupBy(Field(table, catalogue.item).id().alias("item"), title.alias("title"))
    most_often = F.max(F.when(F.col("title").isNotNull(), F.struct("count", "title")))["title"]
    return rows.count().groupBy("item").agg(most_often.alias("title"))


def titles_of(spark: SparkSession, catalogue: Catalogue | None, items: list[str]) -> dict[str, str]:
    """Maps those of `items` that the catalogue has to their titles."""
    if catalogue is None:
        return {}
    with explaining_read_failures():
        titles = read_titles(spark, catalogue).where(F.col("item").isin(items))
        return dict(map(tuple, titles.dropna().collect()))


def read_content(spark: SparkSession, catalogue: Catalogue) -> DataFrame:
    """Returns a row for each item. Columns: id, and the arrays categories and keywords."""
    table = open_table(spark, catalogue, "catalogue", column_spec(catalogue))
    item = Field(table, catalogue.item)
    require_readable(table, catalogue, "catalogue", item)
    parts = {
        "categories": _labels(table, catalogue.categories, re.escape(catalogue.separator)),
        "keywords": _labels(table, catalogue.keywords, r"[^\p{L}\p{N}\p{M}]+"),
    }
    rows = table.select(item.id().alias("id"), *(part.alias(name) for name, part in parts.items()))
    merged = (F.sort_array(F.array_distinct(F.flatten(F.collect_list(name)))) for name in parts)
    return rows.dropna(subset="id").groupBy("id").agg(*merged).toDF("id", *parts)


def _labels(table: DataFrame, name: str | None, separator: str) -> Column:
    """Returns an array of lower-case labels, from an array column or by splitting text."""
    if name is None:
        return F.array().cast("array<string>")
    (name,) = find_columns(table.columns, {name: name})
    if isinstance(table.schema[name].dataType, ArrayType):
        labels = F.col(quoted(name)).cast("array<string>")
    else:
        labels = F.split(Field(table, name).text(), separator)
    return F.filter(
        F.transform(labels, lambda each: F.lower(F.trim(each))), lambda each: each != ""
    )
