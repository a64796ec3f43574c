"""The output folder: a folder for each run, and CURRENT, which names the live one."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from recsys_spark.arrow import Batches
from recsys_spark.errors import ConfigError, InputError, UserError
from recsys_spark.runs import parquet
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.manifest import Manifest, now
from recsys_spark.runs.storage import GLOB, Location

POINTER = "CURRENT"

Store = Callable[[str, DataFrame], DataFrame]  # as `Run.write`: saves a named table

# An id becomes a folder's name. Spark hides names that start with . or _ and reads = specially.
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}")

MANIFEST = "manifest.json"

# All that is ever written into a run's folder. Nothing else there is removed with it.
_CONTENTS = {
    *("ratings", "unrated", "rejected", "activity", "users", "items", "histories", "item_stats"),
    *("checkpoints", "model", "extras", "strategies", "recommendations", "similar"),
    *("csv", "json", "similar_csv", "similar_json", "report.html"),
    *("evaluation", "test", "test_draw", "validation_draw", "lists"),
}


def new_run_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_run_id(run_id: str) -> str:
    if not _RUN_ID.fullmatch(run_id) or run_id == POINTER:
        raise ConfigError(
            "A run id has up to 128 letters, digits and . _ + - and starts with a letter or digit."
        )
    return run_id


@dataclass
class Run:
    folder: Location
    manifest: Manifest
    lease: Lease | None = None  # while this process works on it
    _schemas: dict[str, StructType] = field(default_factory=dict)  # finding one costs a Spark job

    @property
    def id(self) -> str:
        return self.manifest.run_id

    @property
    def started(self) -> datetime:
        return self.manifest.started or (self.folder / MANIFEST).modified()

    @property
    def published(self) -> datetime:
        return self.manifest.published or self.started

    def save_manifest(self) -> None:
        if self.lease:
            self.lease.check()
        (self.folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=2) + "\n")

    def remove(self) -> None:
        self.manifest.status, self.manifest.seconds = "removing", {}
        self.save_manifest()
        drafts = (f".{MANIFEST}.", ".report.html.")
        self.folder.delete_own(lambda name: name in _CONTENTS or name.startswith(drafts), MANIFEST)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def write(self, name: str, frame: DataFrame) -> DataFrame:
        """Save a table, and return the saved one, which no longer depends on how it was made."""
        parquet.write_by_spark(frame, str(self.folder / name))
        self._schemas[name] = frame.schema
        return self.read(name)

    def read(self, name: str) -> DataFrame:
        reader, schema = self.folder.spark.read, self._schemas.get(name)
        return (reader.schema(schema) if schema else reader).parquet(str(self.folder / name))

    def write_batches(self, name: str, table: Batches) -> None:
        """The table must have a row."""
        folder = self.folder / name
        self._schemas.pop(name, None)
        if path := folder.seen_by_tasks():
            folder.delete()
            parquet.write_by_tasks(table, path)
        else:
            parquet.write_by_spark(table.frame(), str(folder))

    def read_batches(self, name: str, *unwanted: str) -> Batches:
        """Without those columns."""
        path, stored = (self.folder / name).seen_by_tasks(), self.read(name).drop(*unwanted)
        return parquet.read_by_tasks(stored, path) if path else Batches.of(stored)


class RunStore:
    def __init__(self, spark: SparkSession, path: str, kind: str = "runs") -> None:
        """`kind` is the folder in `path`: runs; or evaluations or fold-ins, which never go live."""
        if GLOB.search(path):  # Spark would write to it, then read it as a glob
            raise ConfigError("output.path cannot hold any of * ? [ ] { } \\. Choose another.")
        self.root, self._kind = Location(spark, path), kind

    def lock(self, run_id: str) -> Lease:
        """For changing that run."""
        return Lease(self.root / "_locks", f"run-{check_run_id(run_id)}")

    def publishing_lock(self) -> Lease:
        """For changing what is live, or removing anything."""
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
        run = Run(folder, Manifest(run_id=run_id, started=now()))
        run.save_manifest()
        return run

    def has(self, run_id: str) -> bool:
        return (self._folder(run_id) / MANIFEST).exists()

    def runs(self) -> list[Run]:
        """Newest first. Copies of runs, and folders that this release cannot read, are left out."""
        found = []
        for folder in (self.root / self._kind).children():
            with suppress(UserError, Py4JJavaError, OSError):  # also one that is being removed
                if (run := self.open(folder.name)).id == folder.name:
                    found.append((run.started, run))
        return [run for _, run in sorted(found, key=lambda pair: pair[0], reverse=True)]

    def open(self, run_id: str) -> Run:
        file = self._folder(run_id) / MANIFEST
        if not file.exists():
            raise InputError(
                f"There is no run {run_id} in {self.root.shown}. Check the id, or run ingest."
            )
        return Run(self._folder(run_id), Manifest.parse(file.read_text(), file.shown))

    def live_id(self) -> str | None:
        pointer = self.root / POINTER
        return pointer.read_text().strip() if pointer.exists() else None

    def live(self) -> Run | None:
        """None also if someone has deleted its folder."""
        live = self.live_id()
        return self.open(live) if live and self.has(live) else None

    def open_live(self) -> Run:
        if not (live := self.live_id()):
            raise InputError(f"Nothing is published in {self.root.shown}. Use `run` first.")
        return self.open(live)

    def lists_of(self, run_id: str | None) -> DataFrame | None:
        """That run's lists, if it is a run and they are still there."""
        if not (run_id and _RUN_ID.fullmatch(run_id)):
            return None
        folder = self._folder(run_id) / "recommendations"
        return self.root.spark.read.parquet(str(folder)) if any(folder.data_files()) else None

    def make_live(self, run: Run) -> None:
        (self.root / POINTER).write_text(run.id)

    def _folder(self, run_id: str) -> Location:
        return self.root / self._kind / check_run_id(run_id)


def check_changeable(run: Run) -> None:
    if run.manifest.frozen:
        raise ConfigError(
            f"Run {run.id} is published, and readers may be using it. Use a new --run-id."
        )
