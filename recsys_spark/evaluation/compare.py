"""Trains and measures models on one split, with the same steps as a nightly run."""

from datetime import date
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config, ModelConfig, Recommend
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation import groups, warm
from recsys_spark.evaluation.holdout import Holdout, hold_out
from recsys_spark.evaluation.measuring import list_metrics, rating_metrics
from recsys_spark.experiments import serving
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.models.base import WarmStart
from recsys_spark.models.factors import settings_for
from recsys_spark.progress import Progress
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.report.page import write_report
from recsys_spark.runs.manifest import ListRules, Manifest
from recsys_spark.runs.results import Evaluation, Outcome
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.runs.studies import remove_old_studies
from recsys_spark.stages import steps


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
    manifest, models = run.manifest, config.evaluate.contenders(config.model)
    manifest.config, manifest.previous_run = dict(loaded.stored), runs.live_id()
    live_lists = runs.lists_of(manifest.previous_run)
    try:
        manifest.evaluation = _compare(run, config, models, day, live_lists, progress)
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
    if config.model.warm_start and config.model.has_factors:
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
    own = _as_served(config.model, run, live)
    start = None
    if live and own.warm_start and own.has_factors:
        start = warm.start_for(scratch, holdout.facts, own, run, live, progress)
    outcomes = {name: _outcome(scratch, config, name, own, holdout, None, progress, start=start)}
    scratch.manifest.model, served = outcomes[name].settings, [name]
    if config.experiment.salt:
        gets = serving.plan(config.experiment, serving.serving_day(run, config))
        is_own = partial(serving.is_own_model, config.experiment)
        served = list(dict.fromkeys(name if is_own(each) else each for each in gets.values()))
        if served != [name]:
            seconds = _serve_groups(scratch, run, config, holdout, gets, progress, live)
            outcomes |= groups.outcomes_of(scratch, config, holdout, gets, seconds)
    if name != "popular":
        popular = ModelConfig(name="popular", feedback=own.feedback)
        outcomes["popular"] = _outcome(
            scratch, config, "popular", popular, holdout, None, progress, place="baseline"
        )
    return Evaluation(split=holdout.facts, models=outcomes, served=served)


def _as_served(
    model: ModelConfig, run: Run, live: Run | None, strategy: str | None = None
) -> ModelConfig:
    """Returns the model's config with the automatic settings chosen for the run's full data."""
    if not model.has_factors:
        return model
    earlier = steps.earlier_summary(run, live, strategy)
    return model.model_copy(update=settings_for(model, steps.encoded(run), earlier)[0]._asdict())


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
        for name, strategy in config.experiment.strategies().items():
            if strategy.model and {name, serving.BOTH} & set(gets.values()):
                model, place = (
                    _as_served(strategy.model, run, live, name),
                    serving.model_folder(name),
                )
                scratch.manifest.strategies[name] = steps.store_trained(
                    scratch, model, progress, place
                )
    with progress.timing("recommend strategies", seconds, "recommend"):
        shorter = config.model_copy(update={"recommend": _lists_to_measure(config)})
        serving.store_lists(scratch, shorter, holdout.side_tables, gets)
    return seconds


def _lists_to_measure(config: Config) -> Recommend:
    return config.recommend.model_copy(update={"k": max(config.evaluate.k)})


def _compare(
    run: Run,
    config: Config,
    models: dict[str, ModelConfig],
    day: date | None,
    live_lists: DataFrame | None,
    progress: Progress,
) -> Evaluation:
    holdout = hold_out(run, config, day, progress)
    outcomes = {}
    for label, model in models.items():
        try:
            outcomes[label] = _outcome(run, config, label, model, holdout, live_lists, progress)
        except ConfigError as error:
            raise ConfigError(f"{label}: {error} evaluate.models can leave it out.") from None
    (run.folder / "model").delete()
    return Evaluation(split=holdout.facts, models=outcomes)


def _outcome(
    run: Run,
    config: Config,
    label: str,
    model: ModelConfig,
    holdout: Holdout,
    live_lists: DataFrame | None,
    progress: Progress,
    place: str = "model",
    start: WarmStart | None = None,
) -> Outcome:
    """Trains one model on the training part, stores its lists, and measures it."""
    seconds: dict[str, float] = {}
    with progress.timing(f"train {label}", seconds, "train"):
        summary = steps.store_trained(run, model, progress, place, start)
    with progress.timing(f"recommend {label}", seconds, "recommend"):
        trained = steps.encoded(run), steps.stored_model(run, summary, place)
        settings = _lists_to_measure(config)
        counts = steps.store_lists(run, f"lists/{label}", *trained, settings, holdout.side_tables)
    run.manifest.counts["lists"] = users = counts["lists"]
    metrics = rating_metrics(run, config, summary, place, holdout)
    metrics |= list_metrics(run, config, run.read(f"lists/{label}"), users, holdout, live_lists)
    return Outcome(settings=summary, seconds=seconds, metrics=metrics)
