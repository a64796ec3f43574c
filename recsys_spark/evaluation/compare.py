"""Trains several models on one split, by a run's own steps, and measures each."""

from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark import steps
from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config, Model
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation.accuracy import error_metrics, ranking_metrics
from recsys_spark.evaluation.holdout import Holdout, hold_out
from recsys_spark.evaluation.results import Evaluation, Outcome
from recsys_spark.evaluation.variety import Sample, item_coverage
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.progress import Progress
from recsys_spark.publishing.retention import remove_old_studies
from recsys_spark.recommend.predictions import predict
from recsys_spark.report.page import write_report
from recsys_spark.runs.manifest import ListRules, Manifest
from recsys_spark.runs.store import Run, RunStore


def evaluate(
    spark: SparkSession, loaded: LoadedConfig, day: date | None, progress: Progress
) -> Run:
    """The result is in the manifest of a folder in `evaluations/`, which never goes live."""
    config = loaded.config
    titles_of(spark, config.catalogue, [])  # a wrong catalogue should not cost the training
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
    sample = Sample.of(run.read(f"lists/{label}"), manifest.counts["lists"], top)
    manifest.lists = sample.metrics(None, [top])
    run.save_manifest()
    write_report(run, config, sample)
    remove_old_studies(evaluations, config.output.keep_runs)
    return run


def evaluate_for_run(run: Run, config: Config, progress: Progress, live: Run | None) -> Evaluation:
    """The run's own model beside popularity. Only the figures are kept."""
    scratch = Run(run.folder / "evaluation", Manifest(run_id=run.id))
    popular = Model(name="popular", feedback=config.model.feedback)
    models: dict[str, Model] = {config.model.name: config.model, "popular": popular}
    try:
        found = _compare(scratch, config, models, run.manifest.date, None, progress)
        return found.model_copy(update={"served": [config.model.name]})
    finally:
        scratch.folder.delete()


def _compare(
    run: Run,
    config: Config,
    models: dict[str, Model],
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
    model: Model,
    holdout: Holdout,
    live_lists: DataFrame | None,
    progress: Progress,
) -> Outcome:
    ks, seconds = sorted(set(config.evaluate.k)), dict[str, float]()
    with progress.timing(f"train {label}", seconds, "train"):
        summary = steps.store_model(run, model, progress)
    with progress.timing(f"recommend {label}", seconds, "recommend"):
        settings = config.recommend.model_copy(update={"k": ks[-1]})
        trained = steps.encoded(run), steps.stored_model(run, summary)
        counts = steps.store_lists(run, f"lists/{label}", *trained, settings, holdout.extras)
    run.manifest.counts["lists"] = users = counts["lists"]
    lists = run.read(f"lists/{label}")
    personal = ~F.array_contains(F.slice("sources", 1, 1), "popular") & (F.size("items") > 0)
    metrics = ranking_metrics(lists.withColumn("personal", personal), holdout.wanted(), ks)
    test_ratings = (config.evaluate.test and config.evaluate.test.ratings) or config.ratings
    if not model.implicit and bool(test_ratings.column) == bool(config.ratings.column):
        with predict(*trained, holdout.pairs, steps.budget(run)) as predicted:
            metrics = error_metrics(predicted) | metrics
    metrics |= item_coverage(lists, run.manifest.counts["items"], ks)
    live = Sample.of(live_lists, users, ks[-1]) if live_lists else None
    metrics |= Sample.of(lists, users, ks[-1]).metrics(live, ks)
    return Outcome(settings=summary, seconds=seconds, metrics=metrics)
