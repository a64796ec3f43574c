"""Trains a run's rankers: reads their inputs from its folder, and saves them there."""

from contextlib import ExitStack
from functools import cache, partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import Events
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import InputError, TooLarge
from recsys_spark.ingest.cut_offs import plan_cut_offs
from recsys_spark.ingest.external_lists import read_entries
from recsys_spark.ingest.storing import open_events
from recsys_spark.models.external import External
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.recommend.list_tables import read_filters
from recsys_spark.runs import models
from recsys_spark.runs.datasets import by_group
from recsys_spark.runs.store import Run
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.two_stage.labelling import RankedList
from recsys_spark.two_stage.model import CAROUSEL_RANKERS, EXAMPLES, RANKER, SOURCES, save_ensemble
from recsys_spark.two_stage.sources import sources_for
from recsys_spark.two_stage.training import Decision, TwoStage

_INPUTS = f"{RANKER}/inputs"


def train_rankers(
    run: Run,
    data: Dataset,
    config: Config,
    progress: Progress,
    live: Run | None = None,
) -> None:
    """Trains the rankers after the main model, and puts their summaries in the manifest.

    The main list has one, and so has each carousel that treats seen items unlike any list before
    it.
    """
    manifest, configs = run.manifest, _configs_by_list(config)
    manifest.ranker, manifest.carousel_rankers = None, {}
    _remove(run)
    with models.workspace(run, progress) as workspace, ExitStack() as stack:
        stack.callback((run.folder / _INPUTS).delete)

        @cache
        def events(first_day: int, share: float = 1.0) -> Events:
            return stack.enter_context(open_events(run, config, data.engine, first_day, share))

        trainer = TwoStage(
            config,
            data,
            events,
            plan_cut_offs(manifest, config, data.target_share()) if configs else [],
            workspace,
            run.folder / SOURCES,
            bool(manifest.impressions.days) if manifest.impressions else None,
            live,
        )
        for name, (summary, model, ensemble, examples) in _fit(run, trainer, configs).items():
            if ensemble and (model or config.source.dated):
                save_ensemble(ensemble, run.folder, name)
            if model:
                model.save_ranker(run.folder, name)
            if examples:
                examples.save(run.folder / EXAMPLES / name)
            if name == MAIN:
                manifest.ranker = summary
            else:
                manifest.carousel_rankers[name] = summary


def _configs_by_list(config: Config) -> dict[str, Config]:
    """Returns a config for each list that gets a ranker of its own, with that as `recommend`."""
    return {
        name: config.model_copy(update={"recommend": settings})
        for name, settings in config.served_lists().items()
        if config.ranker.name != "none" and settings.is_ranked and config.ranker_owner(name) == name
    }


def _fit(run: Run, trainer: TwoStage, configs: dict[str, Config]) -> dict[str, Decision]:
    reasons = {name: _why_not(run, trainer, name, own) for name, own in configs.items()}
    results = {name: Decision(trainer.without_ranker(why)) for name, why in reasons.items() if why}
    if not (usable := {name: own for name, own in configs.items() if not reasons[name]}):
        return results
    data, external, lists = trainer.data, _external_sources(run, trainer.config), {}
    for name, own in usable.items():
        with explaining_read_failures():
            filters = read_filters(run, data, trainer.config, own.recommend, f"{_INPUTS}/{name}")
        lists[name] = RankedList(own, sources_for(own, data) | external, filters)
    try:
        return results | trainer.fit(models.load(run, data.engine), lists)
    except TooLarge as error:
        if trainer.config.ranker.name != "auto":
            raise
        _remove(run)
        return results | {name: Decision(trainer.without_ranker(error.reason)) for name in usable}


def _why_not(run: Run, trainer: TwoStage, name: str, config: Config) -> str | None:
    """Why that list can have no ranker, if that is clear without any training."""
    before = trainer.live and trainer.live.manifest.ranker_summary(name)
    if not (before and before.chosen != config.model.name) and (obstacle := trainer.obstacle()):
        return obstacle
    if not (config.source.dated or config.recommend.exclude_seen):
        return "without times, it cannot learn which seen items users return to"
    lacks_days = config.source.dated and "days" not in trainer.data.histories.columns
    lacks_behaviours = config.recommend.seen_behaviours and not run.manifest.behaviours
    if lacks_days or lacks_behaviours or not run.has("events"):
        return "the run was ingested and encoded for one model"
    return None


def _external_sources(run: Run, config: Config) -> dict[str, ModelSpec]:
    """Stores the entries of each of `ranker.external`, once for all cut-offs."""
    specs: dict[str, ModelSpec] = {}
    for label, lists in config.ranker.external.items():
        key, name = f"ranker.external.{label}", f"{_INPUTS}/external/{label}"
        with explaining_read_failures():
            entries = run.write(
                name, by_group(run, read_entries(run.folder.spark, lists, key), "id")
            )
        known = entries.join(run.read("items"), "id", "left_semi")
        if known.join(run.read("histories"), "user", "left_semi").isEmpty():
            raise InputError(f"{key} lists no rated item for any user. Check that the ids match.")
        specs[label] = External(entries_on=partial(_newest_entries, entries))
    return specs


def _newest_entries(entries: DataFrame, day: int) -> Table:
    """Returns each user's newest list that is not from after that day. Columns: user, order, id."""
    dated = entries.withColumn("day", F.coalesce(F.unix_date("day"), F.lit(day))).where(
        F.col("day") <= day
    )
    newest = dated.withColumn("newest", F.max("day").over(Window.partitionBy("user")))
    return from_frame(
        newest.where("day = newest").groupBy("user", "id").agg(F.min("order").alias("order"))
    )


def _remove(run: Run) -> None:
    for name in (RANKER, SOURCES, CAROUSEL_RANKERS, EXAMPLES):
        (run.folder / name).delete()
