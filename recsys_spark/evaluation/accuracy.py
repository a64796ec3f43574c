"""Computes ranking metrics and rating errors against held-out data."""

import math
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.evaluation import hits
from recsys_spark.kernels.ratios import SUMS, ratio
from recsys_spark.runs.results import Estimate, Metrics
from recsys_spark.spark import arrow


def ranking_metrics(lists: DataFrame, wanted: DataFrame, ks: list[int]) -> Metrics:
    """Returns the ranking metrics at each cut-off in `ks`, over the test users.

    `lists` has the columns user, items and personal. `wanted` has user and wanted, the array of
    their relevant items.
    """
    users = wanted.join(lists, "user", "left").select(
        "wanted",
        F.slice("items", 1, max(ks)).alias("items"),
        F.coalesce("personal", F.lit(False)).alias("personal"),
    )
    sums = arrow.map_batches(users, partial(hits.tally, ks), hits.SCHEMA)
    totals = sums.groupBy("metric").sum(*SUMS).collect()
    found = {metric: ratio(*parts) for metric, *parts in totals}
    return {
        name: Estimate(**{key: min(value, 1.0) for key, value in found[name].items()})
        for name in hits.names(ks)
    }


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
