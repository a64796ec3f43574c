"""`run --resume`: finds the run that a scheduler's retry should continue, and continues it."""

import logging
from datetime import date
from zoneinfo import ZoneInfo

from pyspark.sql import SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.errors import ConfigError, UserError
from recsys_spark.ingest.event_log import newest_day
from recsys_spark.ingest.source import today_in
from recsys_spark.pipeline.runner import NO_CONSENT, Consent, Runner, begin, run_stages
from recsys_spark.progress import Progress
from recsys_spark.publish.monitoring import prometheus
from recsys_spark.publish.ownership import check_run_is_own, is_own
from recsys_spark.publish.status import NOT_IN_CONFIG, faults_in_serving
from recsys_spark.runs.locks import RunLocks
from recsys_spark.runs.settings import changed_sections
from recsys_spark.runs.stages import STAGES
from recsys_spark.runs.store import Run, RunStore, new_run_id
from recsys_spark.tables.failures import explaining_read_failures

log = logging.getLogger(__name__)


def resume(
    spark: SparkSession,
    loaded: LoadedConfig,
    run_id: str | None,
    day: date | None,
    progress: Progress,
    consent: Consent = NO_CONSENT,
) -> Run:
    store, given = RunStore(spark, loaded.config.output.path), bool(day)
    if not consent.take_over:
        check_run_is_own(store.last_published(), loaded)
    if run_id is None:
        try:
            with explaining_read_failures():
                day = day or newest_day(spark, loaded.config)
        except UserError:  # a new run will hit this error too, and record it for `status`
            return run_stages(spark, loaded, progress=progress, consent=consent)
        run_id = _last_attempt(store, loaded, day, not given) or new_run_id()
    run_id = next((copy.id for copy in store.versions(run_id)), run_id)
    with RunLocks(store, run_id) as locks:  # another process may advance it while we wait
        run = locks.open() if store.has(run_id) else None
        check_run_is_own(run, loaded)
        if run and _lacks_the_end_of_its_day(run, loaded):  # only --run-id leads to such a run
            if run.manifest.frozen:
                raise ConfigError(
                    f"Run {run.id} began before {run.manifest.date} had ended, and has only a "
                    "part of that day. Use a new --run-id, or none."
                )
            day, run = day or run.manifest.date, None
        if run and run.manifest.status == "published":
            _note_published(run, loaded)
            if _needs_export(run, store, loaded):
                return Runner(loaded, store, run, locks, progress, consent).run(["export"])
            run.manifest.exit_status, run.manifest.error = 0, None
            run.save_manifest()
            prometheus.refresh(store, loaded.config.monitoring)  # its driver may have died first
            return run
        if run and "ingest" in run.manifest.seconds:
            if fault := _difference(run, loaded, day):
                run.manifest.exit_status, run.manifest.error = ConfigError.exit_status, fault
                run.save_manifest()
                prometheus.refresh(store, loaded.config.monitoring)
                raise ConfigError(fault)
            stages = [stage for stage in STAGES[:-1] if stage not in run.manifest.seconds]
            stages.append("export")
            log.info("Resuming run %s at %s", run.id, stages[0])
        else:
            run, stages = begin(store, run_id, loaded, day, given), list(STAGES)
        return Runner(loaded, store, run, locks, progress, consent).run(stages)


def _last_attempt(store: RunStore, loaded: LoadedConfig, day: date, from_data: bool) -> str | None:
    """That day's newest run, unless it is out of date, or finished and its source has stalled."""
    attempts = (
        run for run in store.runs() if run.manifest.date == day and is_own(run.manifest, loaded)
    )
    # A copy counts only from when it begins to go live.
    run = next((run for run in attempts if run.manifest.frozen or not run.manifest.copy_of), None)
    if run is None or run.manifest.status == "removing":
        return None
    if _lacks_the_end_of_its_day(run, loaded):
        log.info("Run %s began before %s had ended, so a new run takes its place", run.id, day)
        return None
    # Without --date, tonight's newest day may be last night's again. Then the gate must see it.
    stalled = from_data and run.manifest.today not in (None, today_in(loaded.config.source))
    has_ended = run.manifest.status in ("published", "held", "rolled_back")
    return None if stalled and has_ended else run.manifest.origin


def _lacks_the_end_of_its_day(run: Run, loaded: LoadedConfig) -> bool:
    """Whether the run read the source during its own day, which has ended since."""
    source, day = loaded.config.source, run.manifest.date
    began = run.started.astimezone(ZoneInfo(source.timezone)).date()
    return bool(day and began <= day < today_in(source))


def _note_published(run: Run, loaded: LoadedConfig) -> None:
    log.info("Run %s for %s is published already", run.id, run.manifest.date)
    if changed := changed_sections(run.manifest, loaded):
        log.warning("It has other settings of %s. A plain `run` applies them.", ", ".join(changed))


def _needs_export(run: Run, store: RunStore, loaded: LoadedConfig) -> bool:
    """Whether CURRENT has been lost, or the run is live and readers do not get all of it."""
    if store.pointer_fault() or store.live_id() != run.id:
        return bool(store.pointer_fault())
    faults = faults_in_serving(run, store, loaded.config.export)
    return any(fault not in (None, NOT_IN_CONFIG) for fault in faults.values())


def _difference(run: Run, loaded: LoadedConfig, day: date | None) -> str | None:
    """Why the run cannot be resumed with this date and config, or None."""
    if day and day != run.manifest.date:
        return f"Run {run.id} is for {run.manifest.date}, not {day}. Correct --date."
    if changed := changed_sections(run.manifest, loaded):
        return (
            f"The config has changed since run {run.id} began, in {' and '.join(changed)}. "
            "Restore that to resume, or drop --resume to start afresh."
        )
    return None
