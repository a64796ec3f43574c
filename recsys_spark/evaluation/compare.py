"""Trains and measures models on one split, with the same steps as a nightly run."""

from datetime import date
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config, Recommend
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation import groups, warm
from recsys_spark.evaluation.holdout import Holdout, hold_out
from recsys_spark.evaluation.measuring import list_metrics, rating_metrics
from recsys_spark.experiments import serving
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.models.base import WarmStart
from recsys_spark.models.popular import Popular
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.report.page import write_report
from recsys_spark.runs.manifest import ListRules, Manifest
from recsys_spark.runs.results import Evaluation, Outcome
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.runs.studies import remove_old_studies
from recsys_spark.stages import models, steps


def evaluate(
    spark: SparkSession, loaded: LoadedConfig, day: date | None, progress: Progress
) -> Run:
    """Compares the configured models, and returns a run in `evaluations/` that never goes live.

    The results are in its manifest.
    """
    config = loaded.config
    titles_of(spark, config.catalogue, [])  # fails on a bad catalogue before any training
    runs = RunStore(spark, config.output.path)
    evaluations = RunStore(spark, config.output.path, "evaluations")
    run = evaluations.begin(None)
    manifest = run.manifest
    manifest.config, manifest.previous_run = dict(loaded.stored), runs.live_id()
    live_lists = runs.lists_of(manifest.previous_run)
    try:
        manifest.evaluation = _compare(run, config, day, live_lists, progress)
    except BaseException:
        run.folder.delete()
        raise
    label, first = next(iter(manifest.evaluation.models.items()))
    manifest.status, manifest.model = "evaluated", first.settings
    manifest.seconds |= first.seconds
    manifest.list_rules = ListRules(k=max(config.evaluate.k))
    top = manifest.list_rules.top
    sample = ListSample.of(run.read(f"lists/{label}"), manifest.counts["lists"], top)
    manifest.lists = sample.metrics(None, [top])
    run.save_manifest()
    write_report(run, config, sample)
    remove_old_studies(evaluations, config.output.keep_runs)
    return run


def evaluate_for_run(run: Run, config: Config, progress: Progress, live: Run | None) -> Evaluation:
    """Evaluates what the run will serve, and the popularity baseline.

    The scratch files are deleted, except for those that the next warm start needs.
    """
    scratch = Run(run.folder / warm.FOLDER, Manifest(run_id=run.id))
    scratch.folder.delete()
    try:
        found = _of_what_is_served(scratch, run, config, progress, live)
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


def _of_what_is_served(
    scratch: Run, run: Run, config: Config, progress: Progress, live: Run | None
) -> Evaluation:
    holdout = hold_out(scratch, config, run.manifest.date, progress)
    name: str = config.model.name
    own, start = _as_served(config.model.spec, run, live), None
    if live and own.starts_warm:
        start = warm.start_for(scratch, holdout.facts, own, run, live, progress)
    outcomes = {name: _outcome(scratch, config, None, own, holdout, None, progress, start)}
    served = [name]
    if config.experiment.salt:
        gets = serving.plan(config.experiment, serving.serving_day(run, config))
        is_own = partial(serving.is_own_model, config.experiment)
        served = list(dict.fromkeys(name if is_own(each) else each for each in gets.values()))
        if served != [name]:
            seconds = _serve_groups(scratch, run, config, holdout, gets, progress, live)
            outcomes |= groups.outcomes_of(scratch, config, holdout, gets, seconds)
    if name != Popular.name:
        baseline = Popular(feedback=own.feedback)
        outcomes[baseline.name] = _outcome(
            scratch, config, baseline.name, baseline, holdout, None, progress
        )
    return Evaluation(split=holdout.facts, models=outcomes, served=served)


def _as_served(spec: ModelSpec, run: Run, live: Run | None, label: str | None = None) -> ModelSpec:
    """Returns the spec with the automatic settings that are chosen for the run's full data."""
    earlier = models.earlier_summary(run, live, label)
    return spec.with_automatic_settings(steps.encoded(run), earlier)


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
        models.train_labelled(scratch, specs, progress)
    with progress.timing("recommend strategies", seconds, "recommend"):
        shorter = config.model_copy(update={"recommend": _lists_to_measure(config)})
        serving.store_lists(scratch, shorter, holdout.side_tables, gets)
    return seconds


def _lists_to_measure(config: Config) -> Recommend:
    return config.recommend.model_copy(update={"k": max(config.evaluate.k)})


def _compare(
    run: Run,
    config: Config,
    day: date | None,
    live_lists: DataFrame | None,
    progress: Progress,
) -> Evaluation:
    holdout = hold_out(run, config, day, progress)
    outcomes = {}
    for label, model in config.evaluate.contenders(config.model).items():
        try:
            outcomes[label] = _outcome(
                run, config, label, model.spec, holdout, live_lists, progress
            )
        except ConfigError as error:
            raise ConfigError(f"{label}: {error} evaluate.models can leave it out.") from None
        models.remove_labelled(run)
    return Evaluation(split=holdout.facts, models=outcomes)


def _outcome(
    run: Run,
    config: Config,
    label: str | None,
    spec: ModelSpec,
    holdout: Holdout,
    live_lists: DataFrame | None,
    progress: Progress,
    start: WarmStart | None = None,
) -> Outcome:
    """Trains one model on the training part, stores its lists, and measures it."""
    seconds: dict[str, float] = {}
    name = label or spec.name
    with progress.timing(f"train {name}", seconds, "train"):
        summary = models.train(run, label, spec, progress, start=start)
    with progress.timing(f"recommend {name}", seconds, "recommend"):
        trained, settings = (steps.encoded(run), models.load(run, label)), _lists_to_measure(config)
        counts = steps.store_lists(run, f"lists/{name}", *trained, settings, holdout.side_tables)
    run.manifest.counts["lists"] = users = counts["lists"]
    metrics = rating_metrics(run, config, label, holdout)
    metrics |= list_metrics(run, config, run.read(f"lists/{name}"), users, holdout, live_lists)
    return Outcome(settings=summary, seconds=seconds, metrics=metrics)
