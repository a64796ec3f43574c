"""CSV and JSON Lines: a folder for each run, and a CURRENT file that names the live one."""

from abc import ABC, abstractmethod
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.publishing import CsvExport, FileExport
from recsys_spark.errors import ConfigError
from recsys_spark.runs.storage import Location
from recsys_spark.runs.store import POINTER, Run, RunStore

# Each version's folder holds these two. Spark and Hive skip names that start with _.
_OWNER = "_RECSYS_SPARK"  # names the run that it belongs to
_COMPLETE = "_COMPLETE"
_WRITTEN = ("part-", "_SUCCESS", "_temporary", _OWNER, _COMPLETE)


class _Files(ABC):
    """Without a path the files go into the run's folder, where the output's CURRENT serves."""

    format: str

    def __init__(self, spark: SparkSession, config: FileExport, table: str) -> None:
        self._root, self._table = Location(spark, config.path) if config.path else None, table
        self._name = self.format
        if table != "recommendations":
            self._root = self._root / table if self._root else None
            self._name = f"{table}_{self.format}"

    @abstractmethod
    def _write(self, lists: DataFrame, folder: str) -> None: ...

    def check(self) -> None:
        if self._root is None:
            return
        ours = self._root.is_folder() or not self._root.exists()
        if ours and (self._root / POINTER).exists():
            live = (self._root / POINTER).read_text().strip()
            ours = bool(live) and (self._root / live / _OWNER).exists()
        if not ours:
            raise ConfigError(
                f"export.{self.format}.path: {self._root.shown} is a file, or has a {POINTER} "
                "that an export didn't write. Name a new folder."
            )
        self._root.check_writable()

    def served_date(self) -> date | None:
        mark = self._root / live / _COMPLETE if self._root and (live := self._live()) else None
        text = mark.read_text() if mark and mark.exists() else ""  # release 0.1 left it empty
        return date.fromisoformat(text) if text else None

    def _live(self) -> str | None:
        pointer = self._root / POINTER if self._root else None
        return pointer.read_text().strip() if pointer and pointer.exists() else None

    def prepare(self, run: Run) -> str:
        folder = self._root / run.id if self._root else run.folder / self._name
        owner, signature = folder / _OWNER, f"{self._name} of {run.folder}"
        present = [child for child in folder.children() if not child.name.startswith(".")]
        if present and not (owner.exists() and owner.read_text() == signature):
            raise ConfigError(f"{folder.shown} holds other files. Use another path or run id.")
        if not (run.manifest.frozen and (folder / _COMPLETE).exists()):
            _remove_version(folder)
            owner.write_text(signature)
            self._write(run.read(self._table), str(folder))
            (folder / _COMPLETE).write_text(str(run.manifest.date))
        return folder.shown

    def switch(self, run: Run) -> None:
        if self._root:
            (self._root / POINTER).write_text(run.id)

    def prune(self, store: RunStore) -> None:
        if not self._root:
            return
        live = self._live()
        for folder in self._root.children():
            if folder.name != live and folder.is_folder() and (folder / _OWNER).exists():
                signature = f"{self._name} of {store.root / 'runs' / folder.name}"
                if (folder / _OWNER).read_text() == signature and not store.has(folder.name):
                    _remove_version(folder)


def _remove_version(folder: Location) -> None:
    (folder / _COMPLETE).delete()
    folder.delete_own(lambda name: name.lstrip(".").startswith(_WRITTEN), _OWNER)


class JsonFiles(_Files):
    """A line for each user."""

    format = "json"

    def _write(self, lists: DataFrame, folder: str) -> None:
        lists.write.json(folder, mode="append")


class CsvFiles(_Files):
    """A line for each recommended item."""

    format = "csv"

    def __init__(self, spark: SparkSession, config: CsvExport, table: str) -> None:
        super().__init__(spark, config, table)
        self._text = _as_plain_text if config.escape_formulas else lambda text: text

    def _write(self, lists: DataFrame, folder: str) -> None:
        key = lists.columns[0]  # user, or item
        arrays = [name for name, kind in lists.dtypes if kind.startswith("array")]
        entries, of_experiment = lists.select("*", F.posexplode(F.arrays_zip(*arrays))), []
        if "group" in lists.columns:
            group, strategy = self._text(F.col("group")), F.col("col.strategies")
            of_experiment = [group.alias("group"), strategy.alias("strategy")]
        entries.select(
            self._text(F.col(key)).alias(key),
            (F.col("pos") + 1).alias("rank"),
            self._text(F.col("col.items")).alias("item" if key == "user" else "similar_item"),
            F.col("col.scores").alias("score"),
            F.col("col.sources").alias("source"),
            *of_experiment,
        ).write.csv(
            folder,
            mode="append",
            header=True,
            escape='"',
            ignoreLeadingWhiteSpace=False,  # Spark would trim ids
            ignoreTrailingWhiteSpace=False,
        )


def _as_plain_text(text: Column) -> Column:
    """An apostrophe stops a spreadsheet from running text that starts like a formula."""
    formula = text.rlike(r"^(?![+-]\d+(\.\d+)?\z)([\t\r\n]|\s*[=+@-])")
    return F.when(formula, F.concat(F.lit("'"), text)).otherwise(text)
