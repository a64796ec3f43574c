"""Removes old runs. The caller holds the store's publishing lock."""

from collections.abc import Iterable
from contextlib import suppress

from recsys_spark.publish.exports.base import Destination
from recsys_spark.publish.exports.tables import runs_in_tables
from recsys_spark.publish.switch import interrupted_switch
from recsys_spark.runs.leases import Busy
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.runs.studies import clear_studies, has_waited_too_long


def tidy(store: RunStore, keep: int, switched: Iterable[Destination]) -> None:
    """Removes old runs, and then their versions in the exports that were just switched."""
    _remove_old(store, keep)
    for target in switched:
        target.prune(store)


def _remove_old(store: RunStore, keep: int) -> None:
    """Keeps `keep` runs of each kind. A blocked user's rows are gone after that many nights."""
    runs, published = store.runs(), store.published()[:keep]
    # Published runs are counted apart, so that a bad week cannot push out the last good ones.
    others = [run for run in runs if run.manifest.status not in ("published", "removing")][:keep]
    if len(published) == keep:
        oldest = min(run.started for run in published)
        others = [run for run in others if run.started >= oldest]
        for studies in store.studies():
            clear_studies(studies, oldest)
    kept = {run.id for run in (*published, *others)} | _in_use(store, runs)
    for run in runs:
        if run.id not in kept:
            with suppress(Busy), store.lock(run.id).held(wait=False):
                store.open(run.id).remove()


def _in_use(store: RunStore, runs: list[Run]) -> set[str]:
    live = store.last_published()
    used = [live, interrupted_switch(runs, live), *_in_unrecorded_tables(runs)]
    for run in runs:
        waiting = (run.manifest.status, run.manifest.exit_status) == ("unfinished", 0)
        if waiting and not has_waited_too_long(run):
            used.append(run)
    return {run.id for run in used if run} | runs_in_tables(store)


def _in_unrecorded_tables(runs: list[Run]) -> list[Run]:
    """Release 0.2 kept no record of tables. Assume that each reads its last exported run."""
    served = sorted((run for run in runs if run.manifest.frozen), key=lambda run: run.published)
    exports = ((kind, place, run) for run in served for kind, place in run.manifest.exports.items())
    last = {place: run for kind, place, run in exports if kind.endswith("table")}
    return [run for run in last.values() if not run.manifest.job]
