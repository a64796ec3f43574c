"""Removes old runs. The caller holds the store's publishing lock."""

from contextlib import suppress
from datetime import timedelta

from recsys_spark.publishing.switch import interrupted_switch
from recsys_spark.runs.leases import Busy
from recsys_spark.runs.manifest import now
from recsys_spark.runs.store import Run, RunStore

_BETWEEN_STAGES = timedelta(7)  # how long a run may wait for its next stage's command


def remove_old(store: RunStore, keep: int) -> None:
    runs = store.runs()
    kept = _to_keep(runs, store.live(), keep)
    for run in runs:
        if run.id not in kept:
            with suppress(Busy), store.lock(run.id).held(wait=False):
                store.open(run.id).remove()


def remove_old_studies(store: RunStore, keep: int) -> None:
    """Evaluations or fold-ins, which never go live and need no lock."""
    runs = store.runs()
    finished = [run for run in runs if run.manifest.status in ("evaluated", "folded_in")]
    for run in runs:
        if run not in finished[:keep] and (run in finished or _has_waited_too_long(run)):
            run.remove()


def _to_keep(runs: list[Run], live: Run | None, keep: int) -> set[str]:
    """Published runs are counted apart, so that a bad week cannot push out the last good ones."""
    by_publication = sorted(runs, key=lambda run: run.published, reverse=True)
    published = [run for run in by_publication if run.manifest.status == "published"]
    others = [run for run in runs if run.manifest.status not in ("published", "removing")]
    kept = [live, interrupted_switch(runs, live), *published[:keep], *others[:keep]]
    # A table lies in the folder of the last run that was exported to it.
    served = (run for run in by_publication[::-1] if run.manifest.frozen)
    exports = ((kind, place, run) for run in served for kind, place in run.manifest.exports.items())
    kept += {place: run for kind, place, run in exports if kind.endswith("table")}.values()
    for run in runs:
        waiting = (run.manifest.status, run.manifest.exit_status) == ("unfinished", 0)
        # Release 0.1 promised that its runs stay until their owner removes them.
        if not run.manifest.started or (waiting and not _has_waited_too_long(run)):
            kept.append(run)
    return {run.id for run in kept if run}


def _has_waited_too_long(run: Run) -> bool:
    return now() - run.started > _BETWEEN_STAGES
