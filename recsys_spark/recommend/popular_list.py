"""Builds the list of popular items that unknown users get."""

from pyspark.sql import DataFrame

from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.recommend.published import not_explored
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow


def popular_list(run: Run) -> DataFrame:
    """Returns the most popular eligible items, in one row, with the arrays that its lists have."""
    rules = run.manifest.list_rules
    ids = IdMap(run.read("items"), run.manifest.counts["items"])
    stats = arrow.collect(run.read("item_stats")).sort_by("index")
    items = eligible_items(ids, stats, rules, stored_eligibility(run))
    best = items.sort_by([("popularity", "descending"), ("index", "ascending")])[: rules.k]
    row = best["id"].to_pylist(), best["popularity"].to_pylist(), ["popular"] * len(best)
    schema = "items array<string>, scores array<float>, sources array<string>"
    lists = run.folder.spark.createDataFrame([row], schema)
    return not_explored(lists) if "propensities" in run.read("recommendations").columns else lists
