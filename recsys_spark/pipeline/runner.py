"""Creates or continues a run, takes it through its stages, and records how each ended.

It holds the run's lock and checks the job first. The export stage applies the gate and publishes.
Afterwards, old runs are removed, and the report and the metrics are written.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from pyspark.sql import SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.errors import ConfigError, Failure, Held, describe, only_warning
from recsys_spark.evaluation.nightly import evaluate_for_run
from recsys_spark.experiments.serving import store_with_experiment
from recsys_spark.ingest import id_tables
from recsys_spark.ingest.block_lists import block_table
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.impressions import storing as impressions
from recsys_spark.ingest.source import today_in
from recsys_spark.ingest.storing import record_log, store_catalogue, store_encoded, store_ratings
from recsys_spark.masking import masked
from recsys_spark.pipeline import capacity, preflight
from recsys_spark.pipeline.preflight import check_outside_source
from recsys_spark.progress import Progress
from recsys_spark.publish import ownership, review
from recsys_spark.publish.exports.base import Destination
from recsys_spark.publish.exports.destinations import destinations
from recsys_spark.publish.monitoring import prometheus, tracking
from recsys_spark.publish.retention import tidy
from recsys_spark.publish.switch import check_whole, make_live
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.item_lists import store_item_lists
from recsys_spark.recommend.loading import (
    load_side_tables,
    record_coverage,
    record_id_tables,
    store_titles,
    warn_of_unmatched_ids,
)
from recsys_spark.recommend.sharding import rules_for
from recsys_spark.recommend.storing import store_served
from recsys_spark.report.page import write_report
from recsys_spark.runs import models, served_tables, settings
from recsys_spark.runs.datasets import CATALOGUE_TABLE, engine_for, open_dataset
from recsys_spark.runs.leases import Busy
from recsys_spark.runs.locks import RunLocks
from recsys_spark.runs.settings import at_snapshots
from recsys_spark.runs.stages import STAGES
from recsys_spark.runs.store import Run, RunStore, check_changeable, new_run_id
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.two_stage.model import load_recommender
from recsys_spark.two_stage.stage import train_rankers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Consent:
    """What the operator allows that a scheduled run never does."""

    force: bool = False  # publish although the gate holds the run
    take_over: bool = False  # publish into an output folder or an export of another job


NO_CONSENT = Consent()


def run_stages(
    spark: SparkSession,
    loaded: LoadedConfig,
    stages: Sequence[str] = STAGES,
    run_id: str | None = None,
    day: date | None = None,
    progress: Progress | None = None,
    consent: Consent = NO_CONSENT,
) -> Run:
    """Run consecutive stages. Ingest begins a run; any other first stage continues `run_id`.

    A run that is held back returns with its reason in the manifest.
    """
    store, run_id = RunStore(spark, loaded.config.output.path), run_id or new_run_id()
    if "export" in stages and not consent.take_over:
        ownership.check_run_is_own(store.last_published(), loaded)
    with RunLocks(store, run_id) as locks:
        if stages[0] == "ingest":
            run = begin(store, run_id, loaded, day, given=bool(day))
        else:
            run = locks.open()
            _check_can_continue(run, stages[0], day)
            if "export" in stages and not consent.take_over:
                ownership.check_run_is_own(run, loaded)
            settings.warn_of_unused_changes(run.manifest, loaded)
        return Runner(loaded, store, run, locks, progress or Progress(), consent).run(stages)


def begin(store: RunStore, run_id: str, loaded: LoadedConfig, day: date | None, given: bool) -> Run:
    """Creates a run. `given` says whether the day came from --date, and not from the data."""
    source = loaded.config.source
    if day and day > (today := today_in(source)):
        raise ConfigError(
            f"--date {day} is in the future: today is {today} in {source.timezone}. "
            "Correct --date, or source.timezone."
        )
    check_outside_source(store.root.spark, loaded.config)
    run = store.begin(run_id)
    run.manifest.date, run.manifest.job = day, ownership.identify_job(loaded)
    run.manifest.today = None if given else today_in(source)
    settings.record_all(run.manifest, loaded)
    return run


def _check_can_continue(run: Run, stage: str, day: date | None) -> None:
    if stage != "export":
        check_changeable(run)
    for earlier in STAGES[: STAGES.index(stage)]:
        if earlier not in run.manifest.seconds:
            raise ConfigError(f"Run {run.id} has not finished {earlier}. Run that stage first.")
    if day and day != run.manifest.date:
        raise ConfigError(f"Run {run.id} is for {run.manifest.date}. Drop --date, or ingest again.")


class Runner:
    def __init__(
        self,
        loaded: LoadedConfig,
        store: RunStore,
        run: Run,
        locks: RunLocks,
        progress: Progress,
        consent: Consent = NO_CONSENT,
    ) -> None:
        run.hold(locks.own)
        self._spark, self._store, self._run = run.folder.spark, store, run
        self._loaded, self._config, self._manifest = loaded, loaded.config, run.manifest
        self._locks, self._progress, self._consent = locks, progress, consent
        self._pairs: UserBlocks | None = None  # from ingest, so that encode need not group again
        self._has_new_lists = False
        self._served = run  # or its copy, once that has gone live in its place
        self._switched: list[Destination] = []

    def run(self, stages: Sequence[str]) -> Run:
        """Returns the run, or the copy that went live because ids were blocked meanwhile."""
        with ExitStack() as afterwards:  # last to first, and also after a failure
            afterwards.callback(self._monitor, stages)
            afterwards.callback(self._report)
            afterwards.callback(self._locks.release_publishing)
            afterwards.callback(self._tidy)
            afterwards.callback(lambda: self._pairs.close() if self._pairs else None)
            with self._recording_outcome():
                preflight.check_for(
                    list(stages), self._spark, self._loaded, self._consent.take_over
                )
                for stage in stages:
                    self._run_stage(stage)
        return self._served

    @contextmanager
    def _recording_outcome(self) -> Iterator[None]:
        manifest = self._manifest
        manifest.exit_status = manifest.error = None
        try:
            yield
            manifest.exit_status = 0
        except Held as held:
            manifest.exit_status, manifest.error = held.exit_status, str(held)
            manifest.status = manifest.status if manifest.frozen else "held"
        except Exception as error:
            manifest.exit_status = error.exit_status if isinstance(error, Failure) else 1
            manifest.error = masked(error) if isinstance(error, Failure) else describe(error)
            manifest.status = manifest.status if manifest.frozen else "failed"
            raise
        finally:
            self._run.save_manifest()

    def _run_stage(self, stage: str) -> None:
        """Marks this stage and the later ones as not done in the manifest, and then runs it."""
        manifest = self._manifest
        if not manifest.frozen:
            manifest.status = "unfinished"
            for undone in STAGES[STAGES.index(stage) :]:
                manifest.seconds.pop(undone, None)
            if stage != "export":
                manifest.lists, manifest.sameness = {}, None
            if "train" not in manifest.seconds:
                manifest.evaluation = None
        settings.record_for(stage, manifest, self._loaded)
        self._run.save_manifest()
        # What goes live must respect the block lists as they are at that moment.
        pinned = nullcontext() if stage == "export" else at_snapshots(self._run, stage)
        with self._progress.timing(stage, manifest.seconds), pinned:
            getattr(self, f"_{stage}")()

    def _ingest(self) -> None:
        run, config = self._run, self._config
        with (
            explaining_read_failures(),
            closing(read_log(self._spark, config, run.manifest.date)) as events,
        ):
            record_log(run, events)
            run.manifest.log_ratings = config.ratings.takes_log
            events.check(config)
            if blocking := block_table(self._spark, config.filters, "user"):
                run.manifest.id_tables = id_tables.measure(blocking, {"user": events.user_ids()})
            if config.impressions:
                impressions.store_log(run, config.impressions, events, self._store.live())
            self._pairs = store_ratings(run, events, config, keep_events=True)

    def _encode(self) -> None:
        store_encoded(self._run, self._config, self._pairs)

    def _train(self) -> None:
        run, live = self._run, self._store.live()
        (run.folder / CATALOGUE_TABLE).delete()
        if self._config.learns_from_catalogue:
            store_catalogue(run, self._config)
        capacity.check_before_training(run, self._config, live)
        if self._config.evaluates_every_run:
            run.manifest.evaluation = evaluate_for_run(run, self._config, self._progress, live)
        models.train_main(run, self._config.model.spec, self._progress, live)
        capacity.check_main_model(run, self._config)
        train_rankers(
            run, open_dataset(run, engine_for(run, live)), self._config, self._progress, live
        )
        strategies = self._config.experiment.own_models()
        models.train_labelled(run, open_dataset(run), strategies, self._progress, live)

    def _recommend(self) -> None:
        run, manifest, config = self._run, self._manifest, self._config.recommend
        data = open_dataset(run)
        side_tables = load_side_tables(run, data, self._config)
        warn_of_unmatched_ids(side_tables, data)
        if self._config.any_list_has("explore") and not manifest.impressions:
            log.warning("recommend.explore learns nothing until the config has `impressions`.")
        manifest.serving, manifest.served_lists, manifest.by_store = {}, {}, {}
        manifest.notices = []
        for name in served_tables.BESIDE_THE_MAIN_LIST:
            (run.folder / name).delete()
        if self._config.experiment.salt:
            store_with_experiment(run, self._config, side_tables)
        else:
            store_served(run, self._config, side_tables, load_recommender(run, data, self._config))
        store_item_lists(run, data, models.load(run, data.engine), self._config, side_tables)
        with only_warning("The items' titles could not be stored"):
            store_titles(run, self._config)
        with explaining_read_failures():
            record_id_tables(run, self._config, side_tables)
        with only_warning("The catalogue's coverage could not be measured"):
            record_coverage(run, self._config, side_tables)
        manifest.list_rules = rules_for(config, manifest.model)
        self._has_new_lists = True

    def _export(self) -> None:
        run, store, manifest = self._run, self._store, self._manifest
        # Kept to the end of the run, so that no rollback reads this manifest half done.
        lock = self._locks.publishing()
        if not self._has_new_lists:
            check_whole(run)
        live = review.baseline(store, self._loaded)
        targets = destinations(self._spark, self._config.export, served_tables.run_tables(manifest))
        if not self._consent.take_over:  # again, since another job may have published meanwhile
            ownership.check_run_is_own(live, self._loaded)
            ownership.check_exports_are_own(store, targets)
        if not manifest.frozen:
            review.measure(run, self._sample, live, self._config)
            manifest.forced = self._consent.force or not self._config.gate.enabled
        if not self._consent.force:
            self._hold_for(review.reasons_to_hold(manifest, live, store, targets, self._loaded))
        if self._consent.take_over or not manifest.frozen:
            manifest.job = ownership.identify_job(self._loaded)
        self._served = make_live(run, store, self._config, targets, lock)
        self._switched = list(targets.values())

    def _hold_for(self, reasons: list[str]) -> None:
        options = f"--run-id {self._run.id} --force" + " --take-over" * self._consent.take_over
        if reasons:
            raise Held(
                f"Run {self._run.id} is held back: {'; '.join(reasons)}. Fix the cause and `run` "
                f"again, or release it with `publish CONFIG {options}`."
            )

    @cached_property
    def _sample(self) -> ListSample:
        return review.sample_lists(self._run, self._manifest)

    def _tidy(self) -> None:
        """Removes old runs, also after a failure, since failed runs would fill the disk."""
        with only_warning("Old runs could not be removed"), suppress(Busy):
            self._locks.publishing(wait=False)
            tidy(self._store, self._config.output.keep_runs, self._switched)

    def _report(self) -> None:
        ended_well = self._manifest.exit_status in (0, Held.exit_status)
        has_lists = ended_well and "recommend" in self._manifest.seconds
        with only_warning("report.html could not be written"):
            write_report(self._run, self._config, self._sample if has_lists else None)

    def _monitor(self, stages: Sequence[str]) -> None:
        run, config = self._run, self._config.monitoring
        if self._manifest.exit_status is None:  # after Ctrl-C, nobody waits for this
            return
        has_ended = "export" in stages or self._manifest.exit_status != 0
        with only_warning("The run's metrics could not be written"):
            prometheus.write_for_run(run, self._store)
            if has_ended:
                prometheus.write_for_job(run, self._store, config)
        if has_ended and config.mlflow:
            with only_warning("The run could not be logged to MLflow"):
                tracking.log_run(run, self._store, config.mlflow)
