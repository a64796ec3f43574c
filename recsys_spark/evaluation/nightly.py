"""A run's own evaluation of what it will serve, which the gate's limits on metrics apply to."""

from dataclasses import replace
from functools import partial

from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.evaluation import warm
from recsys_spark.evaluation.comparison import ModelComparison, to_measure
from recsys_spark.evaluation.holdout import Holdout, hold_out
from recsys_spark.evaluation.metrics import list_metrics, rating_metrics
from recsys_spark.experiments import serving
from recsys_spark.ingest.source import today_in
from recsys_spark.models.popular import Popular
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.days import serving_day
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import Evaluation, Outcome
from recsys_spark.runs.store import Run


def evaluate_for_run(run: Run, config: Config, progress: Progress, live: Run | None) -> Evaluation:
    """Evaluates what the run will serve, and the popularity baseline.

    The scratch files are deleted, except for those that the next warm start needs.
    """
    scratch = Run(run.folder / warm.FOLDER, Manifest(run_id=run.id))
    scratch.folder.delete()
    try:
        found = _evaluate_served(scratch, run, config, progress, live)
    except BaseException:
        scratch.folder.delete()
        raise
    if config.model.spec.starts_warm:
        for child in scratch.folder.children():
            if child.name not in warm.KEPT:
                child.delete()
    else:
        scratch.folder.delete()
    return found


def _evaluate_served(
    scratch: Run, run: Run, config: Config, progress: Progress, live: Run | None
) -> Evaluation:
    config = config.model_copy(update={"lists": {}})  # the gate's metrics are the main list's
    holdout = hold_out(scratch, config, run.manifest.date, progress, of_run=run)
    name: str = config.model.name
    own, start = _as_served(config.model.spec, run, live), None
    if live and own.starts_warm:
        start = warm.start_for(scratch, holdout, own, run, live, progress)
    comparison = ModelComparison(config, progress, {name: _only_its_choice(live)} if live else {})
    outcomes = {name: comparison.as_served(scratch, holdout, name, config, own, start)}
    if name != Popular.name:
        baseline = Popular(feedback=own.feedback)
        outcomes[baseline.name] = comparison.alone(scratch, holdout, baseline.name, baseline)
    for label, outcome in outcomes.items():
        lists, users = (
            scratch.table(f"lists/{label}", holdout.data.engine),
            scratch.manifest.counts["lists"],
        )
        outcome.metrics |= list_metrics(scratch, config, lists, users, holdout)
    served = [name]
    if config.experiment.salt and config.experiment.list_name == MAIN:
        gets = serving.plan(config.experiment, serving_day(run.manifest, today_in(config.source)))
        is_own = partial(serving.is_own_model, config.experiment)
        served = list(dict.fromkeys(name if is_own(each) else each for each in gets.values()))
        if served != [name]:
            seconds = _serve_groups(scratch, run, config, holdout, gets, progress, live)
            outcomes |= _group_outcomes(scratch, config, holdout, gets, seconds)
    return Evaluation(split=holdout.facts, models=outcomes, served=served)


def _only_its_choice(live: Run) -> Run:
    """The live run has seen the held-out events, so its ranker and examples can't be used."""
    unlearned = dict.fromkeys(["learning", "fitted_on", "settings"])
    choice = live.manifest.ranker and live.manifest.ranker.model_copy(update=unlearned)
    return Run(live.folder, Manifest(run_id=live.id, ranker=choice))


def _as_served(spec: ModelSpec, run: Run, live: Run | None, label: str | None = None) -> ModelSpec:
    """Returns the spec with the automatic settings that are chosen for the run's full data."""
    earlier = models.earlier_summary(run, live, label)
    return spec.with_automatic_settings(open_dataset(run), earlier)


def _serve_groups(
    scratch: Run,
    run: Run,
    config: Config,
    holdout: Holdout,
    gets: dict[bool, str],
    progress: Progress,
    live: Run | None,
) -> dict[str, float]:
    """Stores the experiment groups' lists, made from the training part. Returns the timings."""
    seconds: dict[str, float] = {}
    with progress.timing("train strategies", seconds, "train"):
        specs = {
            name: _as_served(spec, run, live, name)
            for name, spec in config.experiment.own_models().items()
            if {name, serving.BOTH} & set(gets.values())
        }
        models.train_labelled(scratch, holdout.data, specs, progress)
    with progress.timing("recommend strategies", seconds, "recommend"):
        serving.store_tested(scratch, to_measure(config), holdout.side_tables, gets)
    return seconds


def _group_outcomes(
    scratch: Run, config: Config, holdout: Holdout, gets: dict[bool, str], seconds: dict[str, float]
) -> dict[str, Outcome]:
    """Measures the lists that `serving` stored, for each strategy but the run's own model."""
    outcomes = {}
    for name in dict.fromkeys(gets.values()):
        if serving.is_own_model(config.experiment, name):
            continue
        members = serving.assigned_strategy(F.col("user"), config.experiment, gets) == name
        pairs = to_frame(holdout.pairs).where(members)
        theirs = replace(holdout, pairs=from_frame(pairs))
        summary, metrics = scratch.manifest.strategies.get(name), {}
        if not pairs.where("relevant").isEmpty():
            lists = scratch.read("recommendations").where(members)
            metrics = list_metrics(scratch, config, from_frame(lists), lists.count(), theirs)
            if summary:
                metrics = rating_metrics(scratch, config, name, theirs) | metrics
        outcomes[name] = Outcome(settings=summary or {}, seconds=seconds, metrics=metrics)
    return outcomes
