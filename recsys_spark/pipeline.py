"""The runner. Each stage reads what earlier ones stored in the run's folder, and stores its own."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date

from pyspark.sql import SparkSession

from recsys_spark import steps
from recsys_spark.config.loading import LoadedConfig
from recsys_spark.errors import ConfigError, UserError
from recsys_spark.evaluation.compare import evaluate_for_run
from recsys_spark.export.stage import destinations, publish
from recsys_spark.ingest.catalogue import read_titles
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.stage import read_log
from recsys_spark.progress import Progress
from recsys_spark.report.page import write_report
from recsys_spark.runs.manifest import STAGES, Manifest
from recsys_spark.runs.store import Run, RunStore, check_changeable

log = logging.getLogger(__name__)


def run_stages(
    spark: SparkSession,
    loaded: LoadedConfig,
    stages: Sequence[str] = STAGES,
    run_id: str | None = None,
    day: date | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run consecutive stages. Ingest begins a run; any other first stage continues `run_id`."""
    config = loaded.config
    store = RunStore(spark, config.output.path)
    if "export" in stages:
        destinations(spark, config.export)  # a wrong one should not cost a night's training
    if stages[0] == "ingest":
        with explaining_read_failures():
            read_titles(spark, config.catalogue)
        run = store.begin(run_id)
        run.manifest.config = dict(loaded.stored)
    else:
        run = store.open(str(run_id))
        _check_can_continue(run, stages[0], day)
        _warn_of_unused_changes(run, loaded)
    runner = _Runner(spark, loaded, store, run, day, progress or Progress())
    try:
        for stage in stages:
            with runner.recording(stage):
                getattr(runner, stage)()
    except Exception:
        runner.report(with_data=False)
        raise
    runner.report(with_data="recommend" in run.manifest.seconds)
    return run


def _check_can_continue(run: Run, stage: str, day: date | None) -> None:
    if stage != "export":
        check_changeable(run)
    for earlier in STAGES[: STAGES.index(stage)]:
        if earlier not in run.manifest.seconds:
            raise ConfigError(f"Run {run.id} has not finished {earlier}. Run that stage first.")
    if day and day != run.manifest.date:
        raise ConfigError(f"Run {run.id} is for {run.manifest.date}. Drop --date, or ingest again.")


def _warn_of_unused_changes(run: Run, loaded: LoadedConfig) -> None:
    used, given = (
        {
            **{section: config[section] for section in ("source", "ratings", "filters")},
            "recommend.seen_days": config["recommend"].get("seen_days"),
        }
        for config in (run.manifest.config, loaded.stored)
    )
    if changed := [key for key in used if used[key] != given[key]]:
        log.warning(
            "This run was ingested with other settings of %s, and those hold. "
            "Run ingest again to change them.",
            " and ".join(changed),
        )


class _Runner:
    def __init__(
        self,
        spark: SparkSession,
        loaded: LoadedConfig,
        store: RunStore,
        run: Run,
        day: date | None,
        progress: Progress,
    ) -> None:
        self._spark, self._store, self._run = spark, store, run
        self._config, self._stored_config = loaded.config, loaded.stored
        self._day, self._progress = day, progress
        self._manifest: Manifest = run.manifest

    @contextmanager
    def recording(self, stage: str) -> Iterator[None]:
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
        self._record_settings(stage)
        manifest.error = None
        self._run.save_manifest()
        try:
            with self._progress.timing(stage, manifest.seconds):
                yield
        except Exception as error:
            # Other libraries' messages can quote settings, so only ours are stored.
            manifest.error = str(error) if isinstance(error, UserError) else type(error).__name__
            manifest.status = manifest.status if manifest.frozen else "failed"
            self._run.save_manifest()
            raise
        self._run.save_manifest()

    def _record_settings(self, stage: str) -> None:
        """The manifest has each setting as the stage that used it saw it."""
        stored, given = self._manifest.config, self._stored_config
        if stage == "train":
            stored["model"] = given["model"]
        elif stage == "recommend":
            ingested = {"seen_days": stored["recommend"].get("seen_days")}
            settings = given["recommend"] | ingested
            stored["recommend"] = {
                key: value for key, value in settings.items() if value is not None
            }
        elif stage == "export":  # a published run's earlier exports are still there
            stored["export"] = (stored["export"] if self._manifest.frozen else {}) | given["export"]

    def ingest(self) -> None:
        with explaining_read_failures():
            events = read_log(self._spark, self._config, self._day)
            steps.record_log(self._run, events)
            events.check(self._config)
            steps.store_ratings(self._run, events, self._config)

    def encode(self) -> None:
        steps.store_encoded(self._run)

    def train(self) -> None:
        run = self._run
        if self._config.evaluate.every_run:
            run.manifest.evaluation = evaluate_for_run(run, self._config, self._progress)
        run.manifest.model = steps.store_model(run, self._config.model, self._progress)

    def recommend(self) -> None:
        run, manifest = self._run, self._manifest
        manifest.previous_run = self._store.live_id()
        counts = steps.store_lists(run, "recommendations", manifest.model, self._config.recommend)
        manifest.counts |= counts

    def export(self) -> None:
        targets = destinations(self._spark, self._config.export)
        self._manifest.exports |= {name: to.prepare(self._run) for name, to in targets.items()}
        publish(self._run, self._store, targets)

    def report(self, with_data: bool) -> None:
        """A report that fails must neither hide a stage's error nor fail a published run."""
        run = self._run
        try:
            lists = run.read("recommendations") if with_data else None
            write_report(run, self._config, lists, self._store.lists_of(run.manifest.previous_run))
        except Exception as error:
            log.warning("report.html could not be written: %s", type(error).__name__)
