"""Whether readers really get the live run: from its own folder, and from each export."""

from collections.abc import Callable
from functools import partial

from recsys_spark.config.publishing import Export
from recsys_spark.errors import Damaged, Failure, describe
from recsys_spark.masking import masked
from recsys_spark.publish.exports.destinations import Destination, configured
from recsys_spark.runs import served_tables
from recsys_spark.runs.integrity import count_rows, reading
from recsys_spark.runs.store import Run, RunStore

_NOT_IN_CONFIG = "This config lacks it. Give `status` the same config files as the nightly run."


def faults_in_serving(live: Run, store: RunStore, config: Export) -> dict[str, str | None]:
    """What is wrong with each table of lists and with each export, or None where nothing is."""
    tables = served_tables.of_run(live.manifest)
    checks: dict[str, Callable[[], str | None]] = {
        table: partial(_of_folder, live, table) for table in tables
    }
    for name, make in configured(store.root.session, config, tables).items():
        checks[name] = partial(_of_export, make, live, store)
    unchecked = dict.fromkeys(sorted(set(live.manifest.exports) - set(checks)), _NOT_IN_CONFIG)
    return {name: _outcome(check) for name, check in checks.items()} | unchecked


def _outcome(check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except Exception as error:  # the other checks, and the runs, are still to be shown
        reason = masked(error) if isinstance(error, Failure) else describe(error)
        return f"It could not be checked. {reason}"


def _of_folder(live: Run, table: str) -> str | None:
    try:
        with reading("It"):
            found = count_rows(live.folder / table)
    except Damaged:
        found = None
    if found == served_tables.written_rows(live.manifest, table):
        return None
    return "Its files are damaged or lost. Use `rollback`, or a new `run`."


def _of_export(make: Callable[[], Destination], live: Run, store: RunStore) -> str | None:
    target, mend = make(), f"Use `publish CONFIG --run-id {live.id}`."
    if not (served := target.served(store)):
        return f"It serves no lists. {mend}"
    if not served.is_ours:
        return f"It serves the lists of {masked(served.output or 'another output folder')}."
    if served.run_id not in (live.id, None):
        if store.publishing_lock().is_taken() or store.live_id() != live.id:
            return None  # exports switch one after another, and CURRENT last
        return f"It serves run {served.run_id}. Finish that run with `run --resume`, or `rollback`."
    return None if target.is_whole(live) else f"It has lost some of the lists. {mend}"
