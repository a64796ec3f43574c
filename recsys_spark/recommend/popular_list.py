"""Builds the list of popular items that unknown users get."""

from pyspark.sql import DataFrame

from recsys_spark.config.recommend import MAIN
from recsys_spark.dataset.id_maps import IdMap
from recsys_spark.engine import arrow
from recsys_spark.recommend.published import not_explored
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.served_tables import FALLBACKS, table_of
from recsys_spark.runs.store import Run


def popular_list(run: Run, name: str = MAIN) -> DataFrame:
    """Returns what an unknown user gets as that list, in one row, with the arrays that it has."""
    stored = f"{FALLBACKS}/{name}"
    lists = run.read(stored) if run.has(stored) else _most_popular(run)
    return not_explored(lists) if "propensities" in run.read(table_of(name)).columns else lists


def _most_popular(run: Run) -> DataFrame:
    rules = run.manifest.list_rules
    ids = IdMap(run.read("items"), run.manifest.counts["items"])
    stats = arrow.collect(run.read("item_stats")).sort_by("index")
    items = eligible_items(ids, stats, rules, stored_eligibility(run))
    best = items.sort_by([("popularity", "descending"), ("index", "ascending")])[: rules.k]
    row = best["id"].to_pylist(), best["popularity"].to_pylist(), ["popular"] * len(best)
    schema = "items array<string>, scores array<float>, sources array<string>"
    return run.folder.spark.createDataFrame([row], schema)
