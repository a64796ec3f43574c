"""The locks that a command holds while it works on one run."""

from contextlib import ExitStack
from typing import Self

from recsys_spark.runs.leases import Lease
from recsys_spark.runs.store import Run, RunStore


class RunLocks:
    """Holds the run's lock throughout, and the store's publishing lock on request."""

    def __init__(self, store: RunStore, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._held, self._held_for_publishing = ExitStack(), ExitStack()
        self._publishing: Lease | None = None

    def __enter__(self) -> Self:
        self.own = self._held.enter_context(self._store.lock(self._run_id).held())
        self._held.callback(self.release_publishing)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def open(self) -> Run:
        """Opens the run. A rollback may change a published one, so that needs both locks."""
        run = self._store.open(self._run_id)
        if run.manifest.frozen:
            self.publishing()
            run = self._store.open(self._run_id)
        return run

    def publishing(self, wait: bool = True) -> Lease:
        if not self._publishing:
            lease = self._store.publishing_lock().held(wait)
            self._publishing = self._held_for_publishing.enter_context(lease)
        return self._publishing

    def release_publishing(self) -> None:
        self._publishing = None
        self._held_for_publishing.close()
