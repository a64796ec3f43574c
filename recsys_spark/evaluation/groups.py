"""Evaluates each experiment group's lists on that group's own test users."""

from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.evaluation.measuring import list_metrics, rating_metrics
from recsys_spark.experiments import serving
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.store import Run


def outcomes_of(
    scratch: Run, config: Config, holdout: Holdout, gets: dict[bool, str], seconds: dict[str, float]
) -> dict[str, Outcome]:
    """Measures the lists that `serving` stored, for each strategy but the run's own model."""
    outcomes = {}
    for name in dict.fromkeys(gets.values()):
        if serving.is_own_model(config.experiment, name):
            continue
        members = serving.strategy_of(F.col("user"), config.experiment, gets) == name
        theirs = Holdout(holdout.pairs.where(members), holdout.facts, holdout.side_tables)
        summary, metrics = scratch.manifest.strategies.get(name), {}
        if not theirs.pairs.where("relevant").isEmpty():
            lists = scratch.read("recommendations").where(members)
            metrics = list_metrics(scratch, config, lists, lists.count(), theirs)
            if summary:
                metrics = rating_metrics(scratch, config, name, theirs) | metrics
        outcomes[name] = Outcome(settings=summary or {}, seconds=seconds, metrics=metrics)
    return outcomes
