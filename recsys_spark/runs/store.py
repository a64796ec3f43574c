"""The output folder: a folder for each run, and CURRENT, which names the live one."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.arrow import Batches
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.runs import parquet
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.storage import Location

POINTER = "CURRENT"

Store = Callable[[str, DataFrame], DataFrame]  # as `Run.write`: saves a named table

# An id becomes a folder's name. Spark hides names that start with . or _ and reads = specially.
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}")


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

    @property
    def id(self) -> str:
        return self.manifest.run_id

    def save_manifest(self) -> None:
        (self.folder / "manifest.json").write_text(self.manifest.model_dump_json(indent=2) + "\n")

    def write(self, name: str, frame: DataFrame) -> DataFrame:
        """Save a table, and return the saved one, which no longer depends on how it was made."""
        parquet.write_by_spark(frame, str(self.folder / name))
        return self.folder.spark.read.schema(frame.schema).parquet(str(self.folder / name))

    def read(self, name: str) -> DataFrame:
        return self.folder.spark.read.parquet(str(self.folder / name))

    def write_batches(self, name: str, table: Batches) -> None:
        """The table must have a row."""
        folder = self.folder / name
        if path := folder.seen_by_tasks():
            folder.delete()
            parquet.write_by_tasks(table, path)
        else:
            parquet.write_by_spark(table.frame(), str(folder))

    def read_batches(self, name: str) -> Batches:
        path = (self.folder / name).seen_by_tasks()
        return parquet.read_by_tasks(self.read(name), path) if path else Batches.of(self.read(name))


class RunStore:
    def __init__(self, spark: SparkSession, path: str, kind: str = "runs") -> None:
        """`kind` is the folder below `path`: runs, or evaluations, which never go live."""
        if re.search(r"[*?\[\]{}\\]", path):  # Spark would write to it, then read it as a glob
            raise ConfigError("output.path cannot hold any of * ? [ ] { } \\. Choose another.")
        self.root, self._kind = Location(spark, path), kind

    def begin(self, run_id: str | None) -> Run:
        """A new run. An unpublished one of the same id starts again."""
        run_id = run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        folder = self._folder(run_id)
        if (folder / "manifest.json").exists():
            check_changeable(self.open(run_id))
            folder.delete()
        elif any(not child.name.startswith(".") for child in folder.children()):
            raise ConfigError(f"{folder.shown} exists and is not a run. Use another --run-id.")
        run = Run(folder, Manifest(run_id=run_id))
        run.save_manifest()
        return run

    def open(self, run_id: str) -> Run:
        file = self._folder(run_id) / "manifest.json"
        if not file.exists():
            raise InputError(
                f"There is no run {run_id} in {self.root.shown}. Check the id, or run ingest."
            )
        return Run(self._folder(run_id), Manifest.parse(file.read_text(), file.shown))

    def live_id(self) -> str | None:
        pointer = self.root / POINTER
        return pointer.read_text().strip() if pointer.exists() else None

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
