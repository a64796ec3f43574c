"""The item catalogue, which gives titles."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Catalogue
from recsys_spark.ingest.columns import Field, Wanted
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.tables import open_table


def wanted_of(catalogue: Catalogue) -> Wanted:
    return Wanted({"catalogue.item": catalogue.item, "catalogue.title": catalogue.title})


def read_titles(spark: SparkSession, catalogue: Catalogue | None) -> DataFrame | None:
    """item, title"""
    if catalogue is None:
        return None
    table = open_table(spark, catalogue, "catalogue", wanted_of(catalogue))
    item, title = Field(table, catalogue.item), Field(table, catalogue.title)
    return table.select(item.id().alias("item"), title.text().alias("title"))


def titles_of(spark: SparkSession, catalogue: Catalogue | None, items: list[str]) -> dict[str, str]:
    with explaining_read_failures():
        titles = read_titles(spark, catalogue)
        if titles is None:
            return {}
        wanted = titles.where(F.col("item").isin(items))
        return dict(map(tuple, wanted.groupBy("item").agg(F.max("title")).collect()))
