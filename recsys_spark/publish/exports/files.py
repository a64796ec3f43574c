"""CSV and JSON Lines: a folder for each run, and a CURRENT file that names the live one."""

import hashlib
import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.publishing import CsvExport, FileExport
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.engine.spark.writing import read_by_driver
from recsys_spark.engine.storage.committers import committed_files
from recsys_spark.engine.storage.location import Location, as_pattern, is_draft, move_all
from recsys_spark.errors import ConfigError, Damaged
from recsys_spark.publish.exports.base import Destination, Leftover, Served, split_run_folder
from recsys_spark.runs.integrity import reading
from recsys_spark.runs.served_tables import RECOMMENDATIONS, list_name, short_name
from recsys_spark.runs.store import POINTER, Run, RunStore

# Each version's folder holds these. Spark and Hive skip names that start with _.
_OWNER = "_RECSYS_SPARK"  # names the run that it belongs to
_CHECKSUMS = "_CHECKSUMS"  # of a local export's data files, to check them without Spark
_SIZES = "_SIZES"  # of the data files, to notice a lost one without reading any
_COMPLETE = "_COMPLETE"  # written last, with the run's date
_WRITTEN = ("part-", "_SUCCESS", "_temporary", _OWNER, _CHECKSUMS, _SIZES, _COMPLETE)

_NO_CODEC = "none"  # or a cluster's mapreduce.output.fileoutputformat.compress would apply

_PART_OF_TABLE = re.compile(r"\w+")  # a table's name has one or two, as in lists/again
_DENIED = re.compile("AccessControlException|AccessDeniedException")

_LISTED = {"similar": "similar_item", "bought_together": "other_item"}  # beside a column `item`


class _Files(Destination):
    """Exports one table of lists. Without a path, the files go into the run's own folder."""

    format: str
    writes_at_switch = False

    def __init__(self, session: Session, config: FileExport, table: str) -> None:
        self._root, self._table = Location(session, config.path) if config.path else None, table
        self._session, self._config = session, config
        self._name = self._in_run = self.format
        if table != RECOMMENDATIONS:
            self._root = self._root / table if self._root else None
            self._name = f"{short_name(table)}_{self.format}"
            kind, slash, carousel = table.partition("/")
            self._in_run = f"{kind}_{self.format}{slash}{carousel}"

    @abstractmethod
    def _write(self, lists: DataFrame, folder: str) -> None: ...

    @abstractmethod
    def _holds_all(self, lists: DataFrame, folder: str) -> bool:
        """Whether the files have as many records as the lists give."""

    def check(self) -> None:
        if self._root is None:
            return
        ours = not self._root.is_file()  # one look, since an overlapping run may create the folder
        if ours and (self._root / POINTER).exists():
            ours = bool(self._versions())
        if not ours:
            raise ConfigError(
                f"export.{self.format}.path: {self._root.shown} is a file, or has a {POINTER} "
                "that an export didn't write. Name a new folder."
            )

    def check_writable(self, store: RunStore) -> None:
        if self._root:
            self._root.check_writable()

    def served(self, store: RunStore) -> Served | None:
        if not self._root:
            run = store.live()
            is_there = run and (self._folder(run) / _OWNER).exists()
            return Served(run.id, None, str(store.root), True) if run and is_there else None
        if not (versions := self._versions()):
            return None
        # Without a readable pointer, the versions still show whose folder this is.
        live = self._live()
        run_id, day = live if live in versions else max(versions), None
        with suppress(ValueError):
            day = date.fromisoformat((self._root / run_id / _COMPLETE).text_if_any() or "")
        output = versions[run_id]
        return Served(run_id, day if run_id == live else None, output, store.is_at(output))

    def is_whole(self, run: Run) -> bool:
        folder = self._folder(run)
        if (self._root and self._live() != run.id) or not (folder / _COMPLETE).exists():
            return False
        recorded, sizes = (folder / _SIZES).text_if_any(), _sizes(folder)
        return recorded == json.dumps(sizes) if recorded else bool(sizes)  # 0.2 recorded none

    def prepare(self, run: Run) -> str:
        folder = self._folder(run)
        folder = folder.guarded(run.lease.check) if run.lease else folder
        signature, found = f"{self._name} of {run.folder}", (folder / _OWNER).text_if_any()
        # A run that has been exported here keeps its folder when the output is moved.
        ours = found == signature or (found and self._name in run.manifest.exports)
        if not ours and any(not child.name.startswith(".") for child in folder.children()):
            raise ConfigError(f"{folder.shown} holds other files. Use another path or run id.")
        if not (run.manifest.frozen and found == signature and self._is_intact(run, folder)):
            (folder / _OWNER).write_text(signature)
            self._write_version(run, folder)
        return folder.shown

    def switch(self, run: Run) -> None:
        if self._root:
            (self._root / POINTER).write_text(run.id)

    def prune(self, store: RunStore) -> None:
        """The main list's export also prunes the others, since tonight's run may lack some."""
        for export in (self, *self._others()):
            export._prune_versions(store)

    @classmethod
    def leftovers(
        cls, config: FileExport, store: RunStore, kept: Collection[str]
    ) -> Iterator[Leftover]:
        """Yields this store's exports below the path whose short names are not in `kept`."""
        for other in cls(store.root.session, config, RECOMMENDATIONS)._others():
            is_left = short_name(other._table) not in kept and other._live()
            if is_left and (served := other.served(store)) and served.is_ours:
                yield Leftover(other._name, served.run_id, other._retire)

    def _others(self) -> Iterator["_Files"]:
        """Yields the exports of other tables that have versions below the main list's folder."""
        if self._root and self._table == RECOMMENDATIONS:
            for table in _possible_tables(self._root):
                other = type(self)(self._session, self._config, table)
                if table != RECOMMENDATIONS and other._has_written():
                    yield other

    def _has_written(self) -> bool:
        """Whether an owner file names this export, and not one with this folder as its path."""
        with _unless_denied():
            return any(mark.startswith(f"{self._name} of ") for mark in self._owners().values())
        return False

    def _retire(self) -> None:
        """Deletes the pointer. The versions stay, for active readers and for a rollback."""
        assert self._root
        for file in self._root.children():
            if is_draft(file.name) and file.name.startswith(f".{POINTER}."):
                file.delete()
        pointer = self._root / POINTER
        with _unless_denied():
            pointer.delete()
        if pointer.exists():
            raise ConfigError(f"Cannot delete {pointer.shown}. Check the rights to its folder.")

    def _prune_versions(self, store: RunStore) -> None:
        live = self._live()
        for run_id, output in self._versions().items():
            if self._root and run_id != live and store.is_at(output) and not store.has(run_id):
                _remove_version(self._root / run_id)

    def _folder(self, run: Run) -> Location:
        return self._root / run.id if self._root else run.folder / self._in_run

    def _live(self) -> str:
        return ((self._root and (self._root / POINTER).text_if_any()) or "").strip()

    def _versions(self) -> dict[str, str]:
        """Returns the output folder that each version came from, by run id."""
        marks = self._owners().items()
        return {run_id: split_run_folder(mark.partition(" of ")[2])[0] for run_id, mark in marks}

    def _owners(self) -> dict[str, str]:
        folders = self._root.children() if self._root else []
        marks = {each.name: (each / _OWNER).text_if_any() for each in folders if each.is_folder()}
        return {run_id: mark for run_id, mark in marks.items() if mark}

    def _is_intact(self, run: Run, folder: Location) -> bool:
        """Whether the version is complete and undamaged. This reads every file."""
        if not (folder / _COMPLETE).exists():
            return False
        recorded = (folder / _CHECKSUMS).text_if_any()
        with suppress(Damaged), reading(folder.shown):
            if recorded and (path := read_by_driver(folder)):
                return recorded == _checksums(path)
            return self._holds_all(run.read(self._table), as_pattern(str(folder)))
        return False

    def _write_version(self, run: Run, folder: Location) -> None:
        """Writes a draft and moves its files in, since the folder must keep its owner file."""
        with (folder / "parts").draft() as draft:
            self._write(run.read(self._table), str(draft))
            (folder / _COMPLETE).delete()
            for file in folder.children():
                if _is_written(file.name) and file.name != _OWNER:
                    file.delete()
            move_all((file, folder / file.name) for file in committed_files(draft))
        if path := read_by_driver(folder):
            (folder / _CHECKSUMS).write_text(_checksums(path))
        (folder / _SIZES).write_text(json.dumps(_sizes(folder)))
        (folder / _COMPLETE).write_text(str(run.manifest.date))


@contextmanager
def _unless_denied() -> Iterator[None]:
    """Ignores a denied access, since an export's folder may hold others such as lost+found."""
    try:
        yield
    except (PermissionError, Py4JJavaError) as error:
        if isinstance(error, Py4JJavaError) and not _DENIED.search(str(error)):
            raise


def _possible_tables(root: Location) -> Iterator[str]:
    for outer in _subfolders(root):
        yield outer
        yield from (f"{outer}/{inner}" for inner in _subfolders(root / outer))


def _subfolders(folder: Location) -> list[str]:
    """Returns the subfolders whose names could be part of a table's name."""
    with _unless_denied():
        named = (each for each in folder.children() if _PART_OF_TABLE.fullmatch(each.name))
        return sorted(each.name for each in named if each.is_folder())
    return []


def _sizes(folder: Location) -> dict[str, int]:
    entries = sorted(folder.entries())
    return {entry.name: entry.size for entry in entries if entry.name.startswith("part-")}


def _checksums(folder: Path) -> str:
    found = {}
    for path in sorted(folder.glob("part-*")):
        with path.open("rb") as file:
            found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return json.dumps(found)


def _is_written(name: str) -> bool:
    return name.lstrip(".").startswith(_WRITTEN)


def _remove_version(folder: Location) -> None:
    (folder / _COMPLETE).delete()
    folder.delete_own(_is_written, _OWNER)


class JsonFiles(_Files):
    """A line for each user."""

    format = "json"

    def _write(self, lists: DataFrame, folder: str) -> None:
        lists.write.json(folder, compression=_NO_CODEC)

    def _holds_all(self, lists: DataFrame, folder: str) -> bool:
        lines = lists.sparkSession.read.text(folder)
        return lines.where(F.col("value").endswith("}")).count() == lists.count()


class CsvFiles(_Files):
    """A line for each recommended item."""

    format = "csv"

    def __init__(self, session: Session, config: CsvExport, table: str) -> None:
        super().__init__(session, config, table)
        self._text = _as_plain_text if config.escape_formulas else lambda text: text

    def _write(self, lists: DataFrame, folder: str) -> None:
        key = lists.columns[0]  # user, or item
        arrays = [name for name, kind in lists.dtypes if kind.startswith("array")]
        entries, optional = lists.select("*", F.posexplode(F.arrays_zip(*arrays))), []
        if "group" in lists.columns:
            group, strategy = self._text(F.col("group")), F.col("col.strategies")
            optional = [group.alias("group"), strategy.alias("strategy")]
        if "propensities" in lists.columns:
            optional.append(F.col("col.propensities").alias("propensity"))
        entries.select(
            self._text(F.col(key)).alias(key),
            (F.col("pos") + 1).alias("rank"),
            self._text(F.col("col.items")).alias(_LISTED.get(list_name(self._table), "item")),
            F.col("col.scores").alias("score"),
            F.col("col.sources").alias("source"),
            *optional,
        ).write.csv(
            folder,
            compression=_NO_CODEC,
            header=True,
            escape='"',
            ignoreLeadingWhiteSpace=False,  # Spark would trim ids
            ignoreTrailingWhiteSpace=False,
        )

    def _holds_all(self, lists: DataFrame, folder: str) -> bool:
        fields = "key string, rank string, item string, score string, source string"
        reader = lists.sparkSession.read.options(header=True, escape='"', multiLine=True)
        entries = lists.agg(F.sum(F.size("items"))).collect()[0][0]
        return reader.csv(folder, fields).where(F.col("source").isNotNull()).count() == entries


def _as_plain_text(text: Column) -> Column:
    """An apostrophe stops a spreadsheet from running text that starts like a formula."""
    formula = text.rlike(r"^(?![+-]\d+(\.\d+)?\z)([\t\r\n]|\s*[=+@-])")
    return F.when(formula, F.concat(F.lit("'"), text)).otherwise(text)
