"""Gathers the metrics of one model, or one table of lists, on a stored split."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.evaluation.accuracy import error_metrics, ranking_metrics
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.recommend.beyond_accuracy import ListSample, item_coverage
from recsys_spark.recommend.predictions import predict
from recsys_spark.runs.results import Metrics
from recsys_spark.runs.store import Run
from recsys_spark.stages import models, steps


def list_metrics(
    run: Run, config: Config, lists: DataFrame, users: int, holdout: Holdout
) -> Metrics:
    """Returns the ranking, coverage and beyond-accuracy metrics of `lists`."""
    ks = sorted(set(config.evaluate.k))
    metrics = ranking_metrics(with_personal(lists), holdout.wanted(), ks)
    return metrics | beyond_accuracy(run, lists, users, ks, None)


def with_personal(lists: DataFrame) -> DataFrame:
    personal = ~F.array_contains(F.slice("sources", 1, 1), "popular") & (F.size("items") > 0)
    return lists.withColumn("personal", personal)


def beyond_accuracy(
    run: Run, lists: DataFrame, users: int, ks: list[int], live_lists: DataFrame | None
) -> Metrics:
    metrics = item_coverage(lists, run.manifest.counts["items"], ks)
    live = ListSample.of(live_lists, users, ks[-1]) if live_lists else None
    return metrics | ListSample.of(lists, users, ks[-1]).metrics(live, ks)


def rating_metrics(run: Run, config: Config, label: str | None, holdout: Holdout) -> Metrics:
    """Returns RMSE and MAE of the run's model with that label.

    The result is empty for an implicit model, or if the test's ratings are of another kind.
    """
    test_ratings = (config.evaluate.test and config.evaluate.test.ratings) or config.ratings
    same_kind = bool(test_ratings.column) == bool(config.ratings.column)
    if models.summary_of(run, label)["feedback"] == "implicit" or not same_kind:
        return {}
    trained = steps.encoded(run), models.load(run, label)
    with predict(*trained, holdout.pairs, steps.budget(run)) as predicted:
        return error_metrics(predicted)
