"""Builds the list of popular items that unknown users get."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.store import Run


def popular_list(run: Run) -> DataFrame:
    """Returns the most popular eligible items, in one row. Columns: items, scores, sources."""
    rules = run.manifest.list_rules
    ids = IdMap(run.read("items"), run.manifest.counts["items"])
    items = eligible_items(ids, run.read("item_stats"), rules, stored_eligibility(run))
    best = items.orderBy(F.desc("popularity"), "index").limit(rules.k)
    ranked = F.sort_array(F.collect_list(F.struct((-F.col("popularity")).alias("cost"), "id")))
    return best.agg(ranked.alias("ranked")).select(
        F.col("ranked.id").alias("items"),
        F.transform("ranked", lambda entry: -entry["cost"]).alias("scores"),
        F.array_repeat(F.lit("popular"), F.size("ranked")).alias("sources"),
    )
