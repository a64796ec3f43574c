"""Computes ranking metrics and rating errors against held-out data."""

import math
from functools import partial, reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine import arrow
from recsys_spark.evaluation import hits
from recsys_spark.kernels.ratios import SUMS, ratio
from recsys_spark.runs.results import Estimate, Metrics


def ranking_metrics(lists: DataFrame, wanted: DataFrame, ks: list[int]) -> Metrics:
    """Returns the ranking metrics at each cut-off in `ks`, over the test users.

    `lists` has the columns user, items and personal. `wanted` has user and wanted, the array of
    their relevant items.
    """
    return metrics_of(cases_of(lists, wanted, max(ks)), ks)


def cases_of(lists: DataFrame, wanted: DataFrame, k: int) -> DataFrame:
    """Returns a row for each test user. Columns: user, wanted, items, personal."""
    return wanted.join(lists, "user", "left").select(
        "user",
        "wanted",
        F.slice("items", 1, k).alias("items"),
        F.coalesce("personal", F.lit(False)).alias("personal"),
    )


def metrics_of(cases: DataFrame, ks: list[int]) -> Metrics:
    """Returns means over the cases. Intervals treat one user's cases as one observation."""
    own = F.collect_list(F.struct("wanted", "items", "personal")).alias("cases")
    users = cases.groupBy("user").agg(own).select("cases")
    sums = arrow.map_batches(users, partial(hits.tally, ks), hits.SCHEMA)
    totals = sums.groupBy("metric").sum(*SUMS).collect()
    found = {metric: ratio(*parts) for metric, *parts in totals}
    return {
        name: Estimate(**{key: min(value, 1.0) for key, value in found[name].items()})
        for name in hits.names(ks)
    }


def compare(
    cases: dict[str, DataFrame], baseline: str, k: int
) -> tuple[dict[str, Estimate], dict[int, dict[str, float]]]:
    """Returns each other label's paired gain in NDCG over `baseline`, and every label's by night.

    The tables have the same cases, with a column `night`.
    """
    labelled = (table.withColumn("label", F.lit(label)) for label, table in cases.items())
    schema = "label string, user string, night int, ndcg double"
    values = arrow.map_batches(reduce(DataFrame.union, labelled), partial(hits.ndcg, k), schema)
    values.persist()
    try:
        means = values.groupBy("night", "label").avg("ndcg").collect()
        users = values.groupBy("label", "user").agg(
            F.sum("ndcg").alias("own"), F.count("*").alias("y")
        )
        theirs = users.where(F.col("label") == baseline).selectExpr("user", "own as theirs")
        x, y = F.col("own") - F.col("theirs"), F.col("y")
        terms = map(F.sum, (F.lit(1), x, y, x * x, x * y, y * y))
        totals = users.join(theirs, "user", "inner").groupBy("label").agg(*terms).collect()
    finally:
        values.unpersist()
    gains = {label: Estimate(**ratio(*sums, least=-1.0)) for label, *sums in totals}
    found = {(night, label): mean for night, label, mean in means}
    by_night = {night: {label: found[night, label] for label in cases} for night, _ in found}
    return {label: gains[label] for label in cases if label != baseline}, by_night


def error_metrics(predicted: DataFrame) -> Metrics:
    """Returns RMSE and MAE over all rows of user, rating and prediction.

    The confidence intervals treat users, not rows, as independent.
    """
    error = F.col("prediction").cast("double") - F.col("rating")
    users = predicted.groupBy("user").agg(
        F.sum(error * error).alias("squared"),
        F.sum(F.abs(error)).alias("absolute"),
        F.count("*").cast("double").alias("y"),
    )
    y = F.col("y")
    terms = [(F.lit(1), x, y, x * x, x * y, y * y) for x in map(F.col, ("squared", "absolute"))]
    squared, absolute = users.agg(*(F.struct(*map(F.sum, each)) for each in terms)).collect()[0]
    roots = {key: math.sqrt(value) for key, value in ratio(*squared).items()}
    return {"rmse": Estimate(**roots), "mae": Estimate(**ratio(*absolute))}
