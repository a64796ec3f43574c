"""Removes old evaluations and fold-ins."""

from datetime import datetime, timedelta

from recsys_spark.runs.manifest import now
from recsys_spark.runs.store import Run, RunStore

_BETWEEN_STAGES = timedelta(7)  # how long a run may wait for its next stage's command
_FINISHED = ("evaluated", "folded_in")


def remove_old_studies(store: RunStore, keep: int) -> None:
    """Keeps the newest evaluations or fold-ins. They never go live, so no lock is needed."""
    runs = store.runs()
    finished = [run for run in runs if run.manifest.status in _FINISHED]
    for run in runs:
        if run not in finished[:keep] and (run in finished or has_waited_too_long(run)):
            run.remove()


def clear_studies(store: RunStore, before: datetime) -> None:
    for run in store.runs():
        if run.started < before and (run.manifest.status in _FINISHED or has_waited_too_long(run)):
            run.remove_tables()


def has_waited_too_long(run: Run) -> bool:
    return now() - run.started > _BETWEEN_STAGES
