"""The item catalogue, which gives titles."""

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.schema import Catalogue
from recsys_spark.ingest.columns import Field
from recsys_spark.ingest.tables import open_table


def read_titles(spark: SparkSession, catalogue: Catalogue | None) -> DataFrame | None:
    """item, title"""
    if catalogue is None:
        return None
    needed = {"catalogue.item": catalogue.item, "catalogue.title": catalogue.title}
    table = open_table(spark, catalogue, "catalogue", needed)
    item, title = Field(table, catalogue.item), Field(table, catalogue.title)
    return table.select(item.id().alias("item"), title.text().alias("title"))
