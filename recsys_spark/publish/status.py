"""What `status` shows: the recent runs, and whether readers really get the live one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from recsys_spark.config.publishing import Export
from recsys_spark.errors import Damaged, Failure, Unhealthy, describe
from recsys_spark.masking import masked
from recsys_spark.publish.exports.base import Destination, Leftover
from recsys_spark.publish.exports.destinations import configured, find_leftovers
from recsys_spark.runs import served_tables
from recsys_spark.runs.integrity import count_rows, reading
from recsys_spark.runs.manifest import now
from recsys_spark.runs.stages import STAGES
from recsys_spark.runs.store import Run, RunStore

NOT_IN_CONFIG = "This config lacks it. Give `status` the same config files as the nightly run."

_RECENT = 20


def describe_status(store: RunStore, exports: Export) -> dict[str, Any]:
    """Returns `describe_runs`, with the faults in serving the live run."""
    found = describe_runs(store)
    live = store.find(found["live"] and found["live"]["run_id"])
    found["serving"] = faults_in_serving(live, store, exports) if live else {}
    if live and (names := [name for name, fault in found["serving"].items() if fault]):
        unserved = f"Run {live.id} should be live, but is not served by {' and '.join(names)}."
        found["problem"] = found["problem"] or unserved
    return found


def check_fresh(status: dict[str, Any], most_hours: float) -> None:
    if problem := status["problem"] or (not status["live"] and "Nothing is published."):
        raise Unhealthy(problem)
    if (age := status["live"]["age_hours"]) > most_hours:
        raise Unhealthy(
            f"The lists are stale: the live run began {age:.1f} hours ago, and --max-age is "
            f"{most_hours:g}. Fix what stopped the later runs."
        )


def describe_runs(store: RunStore) -> dict[str, Any]:
    live = store.live()
    return {
        "problem": store.pointer_advice() or _unfinished_rollback(live),
        "damaged": store.damaged_ids(),
        "live": live and _describe_live(live),
        "runs": [_describe(run, store, live) for run in store.runs()[:_RECENT]],
    }


def _unfinished_rollback(live: Run | None) -> str | None:
    if live and live.manifest.status == "rolled_back":
        return f"The rollback of run {live.id} was interrupted. Repeat `rollback`."
    return None


def _describe_live(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "date": str(run.manifest.date),
        "published": run.published.isoformat(timespec="seconds"),
        # The age counts from the run's start, since a rollback makes no list fresher.
        "age_hours": round((now() - run.started).total_seconds() / 3600, 2),
        "exports": run.manifest.exports,
        "notices": run.manifest.notices,
    }


def _describe(run: Run, store: RunStore, live: Run | None) -> dict[str, Any]:
    manifest = run.manifest
    status, reason = str(manifest.status), manifest.error
    if manifest.exit_status is None and status not in ("published", "replaced"):
        stage = next((stage for stage in STAGES if stage not in manifest.seconds), STAGES[-1])
        if store.lock(run.id).is_taken():
            status, reason = "running", f"In {stage}."
        else:
            status = "interrupted"
            reason = f"Its process was killed in {stage}. Use `run --resume`."
    return {
        "run_id": run.id,
        "date": manifest.date and str(manifest.date),
        "started": run.started.isoformat(timespec="seconds"),
        "status": status,
        "live": bool(live and live.id == run.id),
        "exit_status": manifest.exit_status,
        "reason": reason,
    }


def faults_in_serving(live: Run, store: RunStore, config: Export) -> dict[str, str | None]:
    """Returns what is wrong with each table of lists and each export, or None where nothing is."""
    tables = served_tables.run_tables(live.manifest)
    checks = {table: partial(_table_fault, live, table) for table in tables}
    for name, make in configured(store.root.session, config, tables).items():
        checks[name] = partial(_export_fault, make, live, store)
    faults = {}
    for name, check in checks.items():
        try:
            faults[name] = check()
        except Exception as error:  # the other checks, and the runs, are still to be shown
            faults[name] = _unchecked(error)
    faults |= dict.fromkeys(sorted(set(live.manifest.exports) - set(checks)), NOT_IN_CONFIG)
    for kind, leftovers in find_leftovers(store, config, live).items():
        try:
            faults |= _leftover_faults(leftovers, live, store)
        except Exception as error:
            faults[kind] = faults[kind] or _unchecked(error)
    return faults


def _unchecked(error: Exception) -> str:
    reason = masked(error) if isinstance(error, Failure) else describe(error)
    return f"It could not be checked. {reason}"


def _table_fault(live: Run, table: str) -> str | None:
    try:
        with reading("It"):
            found = count_rows(live.folder / table)
    except Damaged:
        found = None
    if found == served_tables.written_rows(live.manifest, table):
        return None
    return "Its files are damaged or lost. Use `rollback`, or a new `run`."


def _export_fault(make: Callable[[], Destination], live: Run, store: RunStore) -> str | None:
    target, advice = make(), f"Use `publish CONFIG --run-id {live.id}`."
    if not (served := target.served(store)):
        return f"It serves no lists. {advice}"
    if not served.is_ours:
        return f"It serves the lists of {masked(served.output or 'another output folder')}."
    if served.run_id not in (live.id, None):
        if _is_switching(live, store):
            return None
        return f"It serves run {served.run_id}. Finish that run with `run --resume`, or `rollback`."
    return None if target.is_whole(live) else f"It has lost some of the lists. {advice}"


def _leftover_faults(leftovers: Iterator[Leftover], live: Run, store: RunStore) -> dict[str, str]:
    advice = f"and the live run has no such lists. Use `publish CONFIG --run-id {live.id}`."
    served = {
        each.name: f"run {each.run_id}" if each.run_id else "another run" for each in leftovers
    }
    if served and _is_switching(live, store):
        return {}
    return {name: f"It still serves {run}, {advice}" for name, run in served.items()}


def _is_switching(live: Run, store: RunStore) -> bool:
    """Whether a switch is under way, during which exports are ahead of CURRENT."""
    return store.publishing_lock().is_taken() or store.live_id() != live.id
