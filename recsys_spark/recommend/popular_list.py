"""The list for a user of whom nothing is known."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.recommend.published import POPULAR
from recsys_spark.runs.store import Run


def popular_list(run: Run) -> DataFrame:
    """One row: items, scores, sources."""
    rules = run.manifest.list_rules
    items = run.read("item_stats").where(F.col("ratings") >= rules.min_item_ratings)
    items = items.join(run.read("items"), "index", "inner")
    best = items.orderBy(F.desc("popularity"), "index").limit(rules.k)
    ranked = F.sort_array(F.collect_list(F.struct((-F.col("popularity")).alias("cost"), "id")))
    return best.agg(ranked.alias("ranked")).select(
        F.col("ranked.id").alias("items"),
        F.transform("ranked", lambda entry: -entry["cost"]).alias("scores"),
        F.array_repeat(F.lit(POPULAR), F.size("ranked")).alias("sources"),
    )
