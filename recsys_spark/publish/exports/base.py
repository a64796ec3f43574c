"""The interface of an export, and what an export reports about the lists that it serves."""

from collections.abc import Callable
from datetime import date
from typing import NamedTuple, Protocol

from recsys_spark.runs.store import Run, RunStore


class Served(NamedTuple):
    run_id: str | None  # None if the lists cannot be read
    date: date | None
    output: str | None  # the folder that they came from, unless release 0.2 put them in Redis
    is_ours: bool  # whether that is this job's output folder


class Leftover(NamedTuple):
    """An export of this output folder that still serves a table which a given run lacks."""

    name: str  # as in a manifest's `exports`
    run_id: str | None  # None if the lists cannot be read
    retire: Callable[[], None]  # makes it stop serving, or raises ConfigError if that is refused


class Destination(Protocol):
    writes_at_switch: bool  # it has no staging area, so its switch is slow and may fail

    def check(self) -> None:
        """Refuses a destination that cannot work or is not ours. It writes nothing."""

    def check_writable(self, store: RunStore) -> None:
        """Tries a write that changes no list. The caller holds the store's publishing lock."""

    def served(self, store: RunStore) -> Served | None:
        """Describes the lists that readers get now, whichever output folder they came from."""

    def is_whole(self, run: Run) -> bool:
        """Whether it still has all the lists of the run that it serves. It reads no items."""

    def prepare(self, run: Run) -> str:
        """Writes the run's lists where no reader looks yet, and returns where they are."""

    def switch(self, run: Run) -> None:
        """Points readers at the prepared lists atomically."""

    def prune(self, store: RunStore) -> None:
        """Removes the versions of that store's runs that no reader and no rollback needs."""


def split_run_folder(run_folder: str) -> tuple[str, str]:
    """Splits the URI of a run's folder into the output folder and the run's id."""
    output, _, run_id = run_folder.rpartition("/runs/")
    return output, run_id


def store_holding(run: Run) -> RunStore:
    return RunStore(run.folder.session, str(run.folder.parent.parent))
