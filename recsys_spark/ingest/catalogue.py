"""Reads the item catalogue: titles, categories and keywords."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.config.inputs import Catalogue
from recsys_spark.ingest import category_lists
from recsys_spark.tables.columns import (
    MALFORMED,
    ColumnSpec,
    Field,
    find_columns,
    folded,
    quoted,
)
from recsys_spark.tables.encodings import is_undecodable
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.opening import open_table

_CELLS_SAMPLED = 2000
_CHARACTERS_SAMPLED = 1000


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
    parts = {
        "categories": _labels(_categories(table, catalogue)),
        "keywords": _labels(_keywords(table, catalogue.keywords)),
    }
    rows = table.select(item.id().alias("id"), *(part.alias(name) for name, part in parts.items()))
    merged = (F.sort_array(F.array_distinct(F.flatten(F.collect_list(name)))) for name in parts)
    return rows.dropna(subset="id").groupBy("id").agg(*merged).toDF("id", *parts)


def _categories(table: DataFrame, catalogue: Catalogue) -> Column:
    """Also checks that every row can be read."""
    if (array := _as_array(table, catalogue.categories)) is not None:
        require_readable(table, catalogue, "catalogue", Field(table, catalogue.item))
        return array
    field = Field(table, str(catalogue.categories))
    cells = _checked_sample(table, catalogue, field)
    category_lists.require_names(cells, field.name)
    if "separator" in catalogue.model_fields_set:
        return category_lists.split_at(field.text(), catalogue.separator)
    separators = category_lists.separators_of(cells, field.name)
    return category_lists.split_at_any(field.text(), separators)


def _checked_sample(table: DataFrame, catalogue: Catalogue, field: Field) -> list[str]:
    """Returns the commonest distinct cells. The same pass looks for rows that cannot be read."""
    item = Field(table, catalogue.item)
    has_bad_id = ~item.is_empty() & (item.id().isNull() | is_undecodable(item.id()))
    is_bad = (F.col(MALFORMED).isNotNull() | has_bad_id).alias("is_bad")
    cell = F.substring(field.text(), 1, _CHARACTERS_SAMPLED).alias("cell")
    is_cut = F.length("cell") == _CHARACTERS_SAMPLED
    counts = table.groupBy(is_bad, cell).count().where(F.col("is_bad") | ~is_cut)
    in_order = counts.orderBy(F.desc("is_bad"), F.desc("count"), F.xxhash64("cell"))
    rows = in_order.limit(_CELLS_SAMPLED).collect()
    if rows and rows[0].is_bad:
        require_readable(table, catalogue, "catalogue", item)
    return [row.cell for row in rows]


def _keywords(table: DataFrame, name: str | None) -> Column:
    if (array := _as_array(table, name)) is not None:
        return array
    return F.split(Field(table, str(name)).text(), r"[^\p{L}\p{N}\p{M}]+")


def _as_array(table: DataFrame, name: str | None) -> Column | None:
    """Returns an array column, an empty array if none is named, or None for plain values."""
    if name is None:
        return F.array().cast("array<string>")
    (name,) = find_columns(table.columns, {name: name})
    is_array = isinstance(table.schema[name].dataType, ArrayType)
    return F.col(quoted(name)).cast("array<string>") if is_array else None


def _labels(labels: Column) -> Column:
    """Returns the labels in lower case, without the empty ones."""
    return F.filter(
        F.transform(labels, lambda each: F.lower(F.trim(each))), lambda each: each != ""
    )
