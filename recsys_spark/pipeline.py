"""The runner. Each stage reads what earlier ones stored in the run's folder, and stores its own."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession

from recsys_spark import checks, steps
from recsys_spark.config.loading import LoadedConfig
from recsys_spark.errors import ConfigError, Failure, Held, describe
from recsys_spark.evaluation.compare import evaluate_for_run
from recsys_spark.evaluation.variety import Sample
from recsys_spark.experiments import serving
from recsys_spark.export.destinations import Destination, destinations
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.source import today_in
from recsys_spark.ingest.stage import read_log
from recsys_spark.masking import masked
from recsys_spark.progress import Progress
from recsys_spark.publishing.days import delay_of, with_history
from recsys_spark.publishing.gate import objections
from recsys_spark.publishing.retention import remove_old
from recsys_spark.publishing.switch import make_live
from recsys_spark.recommend.extras import warn_of_strangers
from recsys_spark.recommend.shelving import rules_for
from recsys_spark.report.page import write_report
from recsys_spark.runs import settings
from recsys_spark.runs.leases import Busy, Lease
from recsys_spark.runs.manifest import STAGES, Manifest
from recsys_spark.runs.store import Run, RunStore, check_changeable, new_run_id

log = logging.getLogger(__name__)


def run_stages(
    spark: SparkSession,
    loaded: LoadedConfig,
    stages: Sequence[str] = STAGES,
    run_id: str | None = None,
    day: date | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> Run:
    """Run consecutive stages. Ingest begins a run; any other first stage continues `run_id`.

    A run that is held back returns with its reason in the manifest. `force` releases it.
    """
    store, run_id = RunStore(spark, loaded.config.output.path), run_id or new_run_id()
    with store.lock(run_id).held() as lease:
        if stages[0] == "ingest":
            run = begin(store, run_id, loaded, day, given=bool(day))
        else:
            run = store.open(run_id)
            _check_can_continue(run, stages[0], day)
            settings.warn_of_unused_changes(run.manifest, loaded)
        Runner(loaded, store, run, lease, progress or Progress(), force).run(stages)
    return run


def begin(store: RunStore, run_id: str, loaded: LoadedConfig, day: date | None, given: bool) -> Run:
    """`given` says whether the day is the user's, and not the newest in the data."""
    run = store.begin(run_id)
    run.manifest.date = day
    run.manifest.today = None if given else today_in(loaded.config.source)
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
        lease: Lease,
        progress: Progress,
        force: bool = False,
    ) -> None:
        run.lease = lease
        self._spark, self._store, self._run = run.folder.spark, store, run
        self._loaded, self._config, self._manifest = loaded, loaded.config, run.manifest
        self._progress, self._force = progress, force
        self._locks = ExitStack()
        self._publishing: Lease | None = None
        self._switched: list[Destination] = []

    def run(self, stages: Sequence[str]) -> None:
        with ExitStack() as afterwards:  # last to first, and also after a failure
            afterwards.callback(self._report)
            afterwards.enter_context(self._locks)
            afterwards.callback(self._tidy)
            with self._recording_outcome():
                checks.check_for(list(stages), self._spark, self._config)
                for stage in stages:
                    self._run_stage(stage)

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
        """Keeps the manifest true: once a stage starts, it and all after it are not done."""
        manifest = self._manifest
        if not manifest.frozen:
            manifest.status = "unfinished"
            for undone in STAGES[STAGES.index(stage) :]:
                manifest.seconds.pop(undone, None)
            if stage != "export":
                manifest.lists = {}
            if "train" not in manifest.seconds:
                manifest.evaluation = None
        settings.record_for(stage, manifest, self._loaded)
        self._run.save_manifest()
        with self._progress.timing(stage, manifest.seconds):
            getattr(self, f"_{stage}")()

    def _ingest(self) -> None:
        with explaining_read_failures():
            events = read_log(self._spark, self._config, self._manifest.date)
            steps.record_log(self._run, events)
            events.check(self._config)
            steps.store_ratings(self._run, events, self._config)
            if self._config.export.redis and self._config.export.redis.active_days:
                self._run.write("activity", events.activity())

    def _encode(self) -> None:
        steps.store_encoded(self._run, self._config)

    def _train(self) -> None:
        run, model = self._run, self._config.model
        live = self._store.live()
        if self._config.evaluates_every_run:
            run.manifest.evaluation = evaluate_for_run(run, self._config, self._progress, live)
        run.manifest.model = steps.store_model(run, model, self._progress, live)
        run.manifest.strategies = serving.train_strategies(run, self._config, self._progress)

    def _recommend(self) -> None:
        run, manifest, config = self._run, self._manifest, self._config.recommend
        trained = steps.encoded(run), steps.stored_model(run, manifest.model)
        extras = steps.extras(run, self._config)
        warn_of_strangers(extras, self._config, trained[0].users.table, trained[0].items.table)
        manifest.serving = {}
        if self._config.experiment.salt:
            manifest.counts |= serving.store_lists(run, self._config, extras)
        else:
            manifest.counts |= steps.store_lists(run, "recommendations", *trained, config, extras)
        steps.store_similar(run, *trained, config, extras)
        manifest.list_rules = rules_for(config, manifest.model)

    def _export(self) -> None:
        # Kept to the end of the run, so that no rollback reads this manifest half done.
        self._publishing = self._locks.enter_context(self._store.publishing_lock().held())
        manifest, live_run = self._manifest, self._store.live()
        live = live_run.manifest if live_run else None
        if not manifest.frozen:
            self._compare_with(live)
        targets = destinations(self._spark, self._config.export, self._run.has("similar"))
        if not self._force and (reasons := self._objections(live, targets)):
            raise Held(
                f"Run {self._run.id} is held back: {'; '.join(reasons)}. Mend the cause and `run` "
                f"again, or release it with `publish --run-id {self._run.id} --force`."
            )
        make_live(self._run, self._store, targets, self._publishing)
        self._switched = list(targets.values())

    def _compare_with(self, live: Manifest | None) -> None:
        manifest = self._manifest
        manifest.previous_run = live.run_id if live else None
        manifest.days, manifest.delay_days = with_history(manifest, live), delay_of(manifest, live)
        lists = self._store.lists_of(manifest.previous_run)
        before = self._sample_of(lists) if lists else None
        manifest.lists = self._sample.metrics(before, [manifest.list_rules.top])

    def _objections(self, live: Manifest | None, targets: dict[str, Destination]) -> list[str]:
        manifest, served = self._manifest, {"the live run": live.date if live else None}
        served |= {f"the {name} export": target.served_date() for name, target in targets.items()}
        for what, day in served.items():
            if day and manifest.date and manifest.date < day:
                return [f"it is for {manifest.date}, and {what} for {day}"]
        if manifest.status == "rolled_back":
            return ["it was rolled back"]
        return [] if manifest.frozen else objections(manifest, live, self._config)

    @cached_property
    def _sample(self) -> Sample:
        return self._sample_of(self._run.read("recommendations"))

    def _sample_of(self, lists: DataFrame) -> Sample:
        """Of the same users, whichever run the lists are from."""
        return Sample.of(lists, self._manifest.counts["lists"], self._manifest.list_rules.top)

    def _tidy(self) -> None:
        """Also after a failure, or a month of those would fill the disk."""
        with _only_warning("Old runs could not be removed"), suppress(Busy):
            if not self._publishing:
                self._locks.enter_context(self._store.publishing_lock().held(wait=False))
            remove_old(self._store, self._config.output.keep_runs)
            for target in self._switched:
                target.prune(self._store)

    def _report(self) -> None:
        ended_well = self._manifest.exit_status in (0, Held.exit_status)
        has_lists = ended_well and "recommend" in self._manifest.seconds
        with _only_warning("report.html could not be written"):
            write_report(self._run, self._config, self._sample if has_lists else None)


@contextmanager
def _only_warning(message: str) -> Iterator[None]:
    """For work whose failure must neither hide a stage's error nor fail a published run."""
    try:
        yield
    except Exception as error:
        log.warning("%s: %s", message, describe(error))
