"""The output folder: a folder for each run, and CURRENT, which names the live one."""

from __future__ import annotations

import hashlib
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.engine.storage.location import GLOB, Location
from recsys_spark.errors import ConfigError, Damaged, InputError, UserError
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.manifest import Manifest, now
from recsys_spark.runs.stages import TABLES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.engine.spark.engine import SparkEngine

POINTER = "CURRENT"

# An id becomes a folder's name. Spark hides names that start with . or _ and reads = specially.
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}")

MANIFEST = "manifest.json"
REPORT = "report.html"
METRICS = "metrics.prom"

STUDIES = ("evaluations", "fold-ins")  # folders beside runs/, whose runs never go live

# All that is ever written into a run's folder. Nothing else there is removed with it.
_CONTENTS = {
    *TABLES,
    *("checkpoints", "cut_off", "csv", "json", "similar_csv", "similar_json", REPORT, METRICS),
    *("bought_together_csv", "bought_together_json", "lists_csv", "lists_json"),
    *("by_store_csv", "by_store_json"),
    *("evaluation", "test", "tests", "test_draw", "validation_draw", "cases", "night", "earlier"),
}


def new_run_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def is_run_id(text: str) -> bool:
    return bool(_RUN_ID.fullmatch(text)) and text != POINTER


def check_run_id(run_id: str) -> str:
    if not is_run_id(run_id):
        raise ConfigError(
            "A run id has up to 128 letters, digits and . _ + - and starts with a letter or digit."
        )
    return run_id


@dataclass
class Run:
    folder: Location
    manifest: Manifest
    lease: Lease | None = None  # while this process works on it
    _schemas: dict[str, pa.Schema] = field(default_factory=dict)  # inferring one takes a job

    @property
    def id(self) -> str:
        return self.manifest.run_id

    @property
    def started(self) -> datetime:
        return self.manifest.started

    @property
    def published(self) -> datetime:
        return self.manifest.published or self.started

    def hold(self, lease: Lease) -> None:
        """From now on, nothing in the folder changes unless this process still has the lock."""
        self.lease, self.folder = lease, self.folder.guarded(lease.check)

    def save_manifest(self) -> None:
        (self.folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=2) + "\n")

    def remove(self) -> None:
        self.manifest.status, self.manifest.seconds = "removing", {}
        self.save_manifest()
        self.folder.delete_own(lambda name: name in _CONTENTS, MANIFEST)

    def remove_tables(self) -> None:
        """Leaves the manifest and the report."""
        for child in self.folder.children():
            if child.name in _CONTENTS - {REPORT}:
                child.delete()

    def damage(self) -> str | None:
        """Why readers could not rely on its lists, if so. This scans them."""
        from recsys_spark.runs import integrity  # it imports pyspark

        return integrity.find_damage(self.folder, self.manifest)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def save(self, name: str, table: Table) -> Table:
        """Saves a table, and returns the saved one, which no longer depends on how it was made."""
        table.save(self.folder / name)
        self._schemas[name] = table.schema
        return table if table.engine.holds_results else self.table(name, table.engine)

    def table(self, name: str, engine: Engine) -> Table:
        return engine.read(self.folder / name, self._schemas.get(name))

    def write(self, name: str, rows: DataFrame | pa.Table) -> DataFrame:
        """As `save`, for code that goes on in Spark SQL."""
        self.save(name, self.spark_engine.table(rows))
        return self.read(name)

    def read(self, name: str) -> DataFrame:
        return self.spark_engine.read(self.folder / name, self._schemas.get(name)).frame()

    @cached_property
    def spark_engine(self) -> SparkEngine:
        from recsys_spark.engine.spark.engine import SparkEngine  # LiveModel needs no pyspark

        return SparkEngine(self.folder.spark)

    def rows_with(
        self, name: str, column: str, values: list[str] | list[int]
    ) -> list[dict[str, Any]]:
        """Looks up the rows of a table that have one of `values`. They must be few."""
        return self.batch_with(name, column, values).to_pylist()

    def batch_with(self, name: str, column: str, values: list[str] | list[int]) -> pa.RecordBatch:
        """As `rows_with`, in columns."""
        from recsys_spark.runs import integrity  # it imports pyspark

        try:
            return integrity.batch_with(self.folder / name, column, values)
        except Damaged as damage:
            raise Damaged(f"Run {self.id} is damaged: {damage}. Start a new `run`.") from None


class RunStore:
    def __init__(self, session: Session, path: str, kind: str = "runs") -> None:
        """`kind` is the folder in `path`: runs; or evaluations or fold-ins, which never go live."""
        if GLOB.search(path):  # Spark would write to it, then read it as a glob
            raise ConfigError("output.path cannot hold any of * ? [ ] { } \\. Choose another.")
        self.root, self._kind = Location(session, path).resolved(), kind

    @property
    def id(self) -> str:
        """A hash of where the output is."""
        return hashlib.sha256(str(self.root).encode()).hexdigest()[:16]

    def is_at(self, uri: str) -> bool:
        if uri.startswith("file:"):
            uri = str(Location(self.root.session, uri).resolved())
        return uri == str(self.root)

    def studies(self) -> list[RunStore]:
        return [RunStore(self.root.session, str(self.root), kind) for kind in STUDIES]

    def lock(self, run_id: str) -> Lease:
        """The lock that a process needs to change that run."""
        return Lease(self.root / "_locks", f"run-{check_run_id(run_id)}")

    def publishing_lock(self) -> Lease:
        """The lock that a process needs to change what is live, or to remove runs."""
        return Lease(self.root / "_locks", "publishing")

    def begin(self, run_id: str | None) -> Run:
        """A new run. An unpublished one of the same id starts again."""
        run_id = run_id or new_run_id()
        folder = self._folder(run_id)
        if self.has(run_id):
            earlier = self.open(run_id)
            check_changeable(earlier)
            earlier.remove()
        elif any(not child.name.startswith(".") for child in folder.children()):
            raise ConfigError(f"{folder.shown} exists and is not a run. Use another --run-id.")
        return self.add(Manifest(run_id=run_id, started=now()))

    def add(self, manifest: Manifest) -> Run:
        run = Run(self._folder(manifest.run_id), manifest)
        run.save_manifest()
        return run

    def has(self, run_id: str) -> bool:
        return (self._folder(run_id) / MANIFEST).text_if_any() is not None

    def runs(self) -> list[Run]:
        """Newest first. Folders copied by hand, and those that cannot be read, are left out."""
        found = []
        for folder in (self.root / self._kind).children():
            with suppress(UserError, Py4JJavaError, OSError):  # also one that is being removed
                if (run := self.open(folder.name)).id == folder.name:
                    found.append(run)
        return sorted(found, key=lambda run: (run.started, run.published), reverse=True)

    def damaged_ids(self) -> list[str]:
        """The folders whose manifest cannot be read."""
        names = (folder.name for folder in (self.root / self._kind).children())
        ids = (name for name in names if is_run_id(name) and self.has(name))
        return [run_id for run_id in ids if not self.find(run_id)]

    def open(self, run_id: str) -> Run:
        file = self._folder(run_id) / MANIFEST
        if (text := file.text_if_any()) is None:
            raise InputError(
                f"There is no run {run_id} in {self.root.shown}. Check the id, or run ingest."
            )
        return Run(self._folder(run_id), Manifest.parse(text, file.shown))

    def find(self, run_id: str | None) -> Run | None:
        """None unless it is a run whose manifest can be read."""
        with suppress(Damaged):
            if run_id and is_run_id(run_id) and self.has(run_id):
                return self.open(run_id)
        return None

    def live_id(self) -> str | None:
        text = (self.root / POINTER).text_if_any()
        return text and text.strip()

    def live(self) -> Run | None:
        """The run that CURRENT names. If that is None, `pointer_fault` says whether it is amiss."""
        return self.find(self.live_id())

    def published(self) -> list[Run]:
        """The last to go live comes first."""
        runs = (run for run in self.runs() if run.manifest.status == "published")
        return sorted(runs, key=lambda run: run.published, reverse=True)

    def versions(self, origin: str) -> list[Run]:
        """That run and its copies, of those that have begun to go live. The latest is first."""
        runs = [run for run in self.runs() if run.manifest.frozen and run.manifest.origin == origin]
        return sorted(runs, key=lambda run: run.manifest.status == "replaced")

    def last_published(self) -> Run | None:
        """The live run, or the latest published one if CURRENT leads to none."""
        return self.live() or next(iter(self.published()), None)

    def pointer_fault(self) -> str | None:
        """Why there is no live run, although something has been published."""
        live_id = self.live_id()
        if self.find(live_id) or (live_id is None and not self.published()):
            return None
        if live_id and is_run_id(live_id):
            return f"the manifest of the live run {live_id} is damaged or missing"
        return f"{(self.root / POINTER).shown} is missing or names no run"

    def pointer_advice(self) -> str | None:
        """The fault, with the ways to fix it."""
        if not (fault := self.pointer_fault()):
            return None
        advice = f"It is not known which run is live, since {fault}. Start a new `run`"
        if not (last := self.last_published()):
            return f"{advice}, and release it with `publish CONFIG --run-id ID --force`."
        return (
            f"{advice}, use `rollback`, or make the last published run that can be read live "
            f"with `publish CONFIG --run-id {last.id} --force`."
        )

    def open_live(self) -> Run:
        if live := self.live():
            return live
        nothing = f"Nothing is published in {self.root.shown}. Use `run` first."
        raise InputError(self.pointer_advice() or nothing)

    def lists_of(self, run_id: str | None) -> DataFrame | None:
        """That run's lists, if it is a run and they are whole."""
        run = self.find(run_id)
        return run.read("recommendations") if run and not run.damage() else None

    def make_live(self, run: Run) -> None:
        (self.root / POINTER).write_text(run.id)

    def _folder(self, run_id: str) -> Location:
        return self.root / self._kind / check_run_id(run_id)


def check_changeable(run: Run) -> None:
    if run.manifest.frozen:
        raise ConfigError(
            f"Run {run.id} is published, and readers may be using it. Use a new --run-id."
        )
    if run.manifest.copy_of:
        raise ConfigError(f"Run {run.id} is a copy of {run.manifest.copy_of}. Use a new --run-id.")
