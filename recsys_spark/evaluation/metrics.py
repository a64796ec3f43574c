"""Computes ranking metrics and rating errors against held-out data, on either engine."""

import math
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from recsys_spark.config.schema import Config
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.evaluation import hits
from recsys_spark.evaluation.by_group import as_groups
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.kernels.ratios import ratio
from recsys_spark.recommend.beyond_accuracy import ListSample, item_coverage
from recsys_spark.recommend.predictions import predict
from recsys_spark.runs import models
from recsys_spark.runs.datasets import GROUPS_TABLE, open_dataset
from recsys_spark.runs.results import Estimate, Metrics
from recsys_spark.runs.store import Run


def ranking_metrics(lists: Table, wanted: Table, ks: list[int]) -> Metrics:
    """Returns the ranking metrics at each length in `ks`, over the test users.

    Args:
        lists: Has the columns user and items, and perhaps the published sources.
        wanted: Has the columns user and wanted, the list of their relevant items.
        ks: The lengths of list to measure.
    """
    return case_metrics(build_cases(lists, wanted, max(ks)), ks)


def build_cases(lists: Table, wanted: Table, k: int) -> Table:
    """Returns each test user's row of `wanted`, with the columns of `hits.LISTED`."""
    lists = lists.select(*(name for name in ("user", "items", "sources") if name in lists.columns))
    schema = pa.schema([*wanted.schema, *arrow.parse_schema(hits.LISTED)])
    return (
        lists.engine.table(wanted)
        .join(lists, "user", "left")
        .map(partial(hits.as_cases, k, wanted.columns), schema)
    )


def case_metrics(cases: Table, ks: list[int]) -> Metrics:
    """Returns means over the cases. Intervals treat one user's cases as one observation."""
    users = cases.select("user", "wanted", "items", "personal").group_by("user", "cases")
    totals = users.partitions().map(partial(hits.tally, ks)).reduce(add, np.zeros(1))
    return {
        name: Estimate(**{key: min(value, 1.0) for key, value in ratio(*sums).items()})
        for name, sums in zip(hits.names(ks), totals.tolist(), strict=True)
    }


def paired_gain(cases: Table, baseline: Table, k: int, nights: int) -> tuple[Estimate, Doubles]:
    """Returns the gain in NDCG@k over the same cases of `baseline`, and the NDCG of each night."""
    own, theirs = (
        each.map(partial(hits.case_ndcg, k), "user string, night int, ndcg double")
        for each in (cases, baseline)
    )
    both = own.join(theirs.select("user", "night", baseline="ndcg"), ["user", "night"])
    parts = both.group_by("user", "cases").partitions().map(partial(hits.gain_sums, nights))
    gains, (totals, counts) = parts.reduce(
        lambda a, b: (a[0] + b[0], a[1] + b[1]), (np.zeros(1), np.zeros(1))
    )
    return Estimate(**ratio(*gains.tolist(), least=-1.0)), totals / np.maximum(counts, 1)


def error_metrics(predicted: Table) -> Metrics:
    """Returns RMSE and MAE over all rows of user, rating and prediction.

    The confidence intervals treat users, not rows, as independent.
    """
    users = predicted.select("user", "rating", "prediction").group_by("user", "pairs")
    squared, absolute = users.partitions().map(hits.error_sums).reduce(add, np.zeros(1)).tolist()
    roots = {key: math.sqrt(value) for key, value in ratio(*squared).items()}
    return {"rmse": Estimate(**roots), "mae": Estimate(**ratio(*absolute))}


def list_metrics(run: Run, config: Config, lists: Table, users: int, holdout: Holdout) -> Metrics:
    """Returns the ranking, coverage and beyond-accuracy metrics of `lists`."""
    ks = sorted(set(config.evaluate.k))
    metrics = ranking_metrics(as_groups(lists, holdout.data), holdout.wanted(), ks)
    return metrics | beyond_accuracy(run, to_frame(lists), users, ks, None)


def beyond_accuracy(
    run: Run, lists: DataFrame, users: int, ks: list[int], live_lists: DataFrame | None
) -> Metrics:
    if run.has(GROUPS_TABLE):
        data = open_dataset(run)
        lists = to_frame(as_groups(from_frame(lists), data))
        live_lists = live_lists and to_frame(as_groups(from_frame(live_lists), data))
    metrics = item_coverage(lists, run.manifest.counts["items"], ks)
    live = ListSample.from_lists(live_lists, users, ks[-1]) if live_lists else None
    return metrics | ListSample.from_lists(lists, users, ks[-1]).metrics(live, ks)


def rating_metrics(run: Run, config: Config, label: str | None, holdout: Holdout) -> Metrics:
    """Returns RMSE and MAE of the run's model with that label.

    The result is empty for an implicit model, or if the test's ratings are of another kind.
    """
    test_ratings = (config.evaluate.test and config.evaluate.test.ratings) or config.ratings
    same_kind = bool(test_ratings.column) == bool(config.ratings.column)
    if models.stored_summary(run, label)["feedback"] == "implicit" or not same_kind:
        return {}
    model = models.load(run, holdout.data.engine, label)
    with predict(holdout.data, model, holdout.pairs) as predicted:
        return error_metrics(predicted)
