"""Reads a run's stored lists in SQL: what unknown users get, and the lists' counts."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.served_tables import FALLBACKS, list_table
from recsys_spark.runs.store import Run


def popular_list(run: Run, name: str = MAIN) -> DataFrame:
    """Returns what an unknown user gets as that list, in one row, with the arrays that it has."""
    stored = f"{FALLBACKS}/{name}"
    lists = run.read(stored) if run.has(stored) else _most_popular(run)
    return not_explored(lists) if "propensities" in run.read(list_table(name)).columns else lists


def _most_popular(run: Run) -> DataFrame:
    rules = run.manifest.list_rules
    data = open_dataset(run)
    items = eligible_items(data.items, data.stats, rules, stored_eligibility(run, data.engine))
    best = items.sort_by([("popularity", "descending"), ("index", "ascending")])[: rules.k]
    row = best["id"].to_pylist(), best["popularity"].to_pylist(), ["popular"] * len(best)
    schema = "items array<string>, scores array<float>, sources array<string>"
    return run.folder.spark.createDataFrame([row], schema)


def not_explored(lists: DataFrame) -> DataFrame:
    """Adds the propensities of lists in which nothing was drawn at random."""
    return lists.withColumn("propensities", F.expr("array_repeat(1F, size(items))"))


def count_lists(lists: DataFrame) -> dict[str, int]:
    """Computes the counters of `as_published` from a stored table."""
    counts = lists.agg(
        F.count("*").alias("lists"),
        F.count_if(F.array_contains(F.slice("sources", 1, 1), "popular")).alias("popular_lists"),
        F.sum(F.size("items")).alias("entries"),
    )
    return counts.collect()[0].asDict()
