"""Exports lists as a Parquet, Delta or Iceberg table."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.fields import LakeFormat
from recsys_spark.config.publishing import TableExport, TableFormat
from recsys_spark.engine.spark import connectors
from recsys_spark.engine.spark.lazy import Session, started
from recsys_spark.engine.spark.run_settings import setting_or_none
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Damaged
from recsys_spark.masking import masked
from recsys_spark.publish.exports.base import (
    Destination,
    Leftover,
    Served,
    split_run_folder,
    store_holding,
)
from recsys_spark.publish.exports.catalog_table import OWNER, CatalogTable, DeltaFolder, literal
from recsys_spark.runs.integrity import reading
from recsys_spark.runs.served_tables import RECOMMENDATIONS, short_name, written_rows
from recsys_spark.runs.store import Run, RunStore, is_run_id
from recsys_spark.tables.catalog import details, lake_format
from recsys_spark.tables.iceberg import MAIN, IcebergTable

_KEY = "export.table"
_IN_USE = "_tables"  # in the output folder: a file for each table, with the id of its run
_STORE = "recsys_spark.store"  # a hash of the output folder, which OWNER shows masked
_TABLE = "recsys_spark.table"  # the run's table that it holds, which release 0.3 did not record


def table_export(session: Session, config: TableExport, table: str) -> Destination:
    """Returns the export of one of the run's tables of lists."""
    spark = started(session)
    ending = "" if table == RECOMMENDATIONS else f"_{short_name(table)}"
    if config.path:
        connectors.require(spark, "delta", f"{_KEY}.path")
        folder = Location(spark, config.path.rstrip("/") + ending)
        return LakeTable(DeltaFolder(folder), table, "delta")
    target = CatalogTable(spark, f"{config.name}{ending}")
    with target.refusals("look up"):
        found = lake_format(spark, target.sql_name, _KEY) or _implied_format(target)
    kind = config.format or found or "parquet"
    if found and found != kind:
        raise ConfigError(
            f"{_KEY}.format is {kind}, but {target.name} or its catalog is of {found}. "
            "Choose another name, or drop that table."
        )
    if kind == "parquet":
        return ParquetTable(target, table)
    connectors.require(spark, kind, f"{_KEY}.format")
    return LakeTable(target, table, kind)


def table_leftovers(
    config: TableExport, store: RunStore, kept: Collection[str]
) -> Iterator[Leftover]:
    """Yields this store's tables beside the main one whose short names are not in `kept`."""
    spark = store.root.spark
    folder = Location(spark, config.path) if config.path else None
    main = DeltaFolder(folder) if folder else CatalogTable(spark, str(config.name))
    for ending, target in main.siblings().items():
        is_left = ending not in kept and target.is_marked()
        if is_left and (found := _leftover(target, ending, store)):
            yield found


def _leftover(target: CatalogTable, ending: str, store: RunStore) -> Leftover | None:
    """Uses the table's own format, since the config's may have changed."""
    with target.refusals("look up"):
        if kind := lake_format(target.spark, target.sql_name, _KEY):
            return _lake_leftover(target, ending, kind, store)
        return _parquet_leftover(target, ending, store)


def _implied_format(target: CatalogTable) -> TableFormat | None:
    """Returns the format that the catalog requires, or parquet if a plain table exists."""
    spark, (first, *rest) = target.spark, target.name.split(".")
    named = setting_or_none(spark, f"spark.sql.catalog.{first}") if rest else None
    catalog = named or setting_or_none(spark, f"spark.sql.catalog.{spark.catalog.currentCatalog()}")
    if catalog == connectors.ICEBERG_CATALOG:
        return "iceberg"
    return "parquet" if target.exists() else None


class _TableDestination(Destination):
    """Serves the run's `table` of lists as `target`."""

    def __init__(self, target: CatalogTable, table: str) -> None:
        self._target, self._table = target, table

    def check(self) -> None:
        self._target.check_database()
        self._target.check_ours()

    def prepare(self, run: Run) -> str:
        return self._target.name

    def prune(self, store: RunStore) -> None:
        """A Parquet table has no files of its own, and a lake table expires its own snapshots."""


def runs_in_tables(store: RunStore) -> set[str]:
    """Returns the runs whose folders a table reads, even a table that the config no longer has."""
    return {file.text_if_any() or "" for file in (store.root / _IN_USE).children()}


def _parquet_leftover(target: CatalogTable, ending: str, store: RunStore) -> Leftover | None:
    """Returns the table as a leftover, if it reads the lists named `ending` of this store."""
    parts = details(target.spark, target.sql_name)["Location"].rstrip("/").split("/")
    for table in (parts[-1], "/".join(parts[-2:])):
        export = ParquetTable(target, table)
        served = export.served(store) if short_name(table) == ending else None
        if served and served.is_ours and is_run_id(served.run_id or ""):
            return Leftover(f"{ending}_table", served.run_id, partial(export.retire, store))
    return None


class ParquetTable(_TableDestination):
    """A catalog table over the live run's Parquet files.

    Publishing changes only the table's location. An overwrite would drop the table first, and leave
    readers with nothing if it then failed.
    """

    writes_at_switch = False

    def check_writable(self, store: RunStore) -> None:
        if self._target.exists():
            return self._target.check_alterable()
        with (store.root / "table").draft() as empty:  # external, as the real table is
            self._target.check_creatable(f"parquet LOCATION {literal(str(empty))}")

    def served(self, store: RunStore) -> Served | None:
        if not self._target.exists():
            return None
        location = details(self._target.spark, self._target.sql_name)["Location"]
        output, run_id = split_run_folder(location.rstrip("/").removesuffix(f"/{self._table}"))
        ours = store.is_at(output) or store.is_at(unquote(output))  # some Spark versions escape it
        run = store.find(unquote(run_id)) if ours else None
        return Served(unquote(run_id), run.manifest.date if run else None, output, ours)

    def is_whole(self, run: Run) -> bool:
        return self._target.read().count() == written_rows(run.manifest, self._table)

    def switch(self, run: Run) -> None:
        name, location = self._target.sql_name, literal(str(run.folder / self._table))
        if self._target.exists():
            self._target.add_missing_columns(run.read(self._table))
            self._target.spark.sql(f"ALTER TABLE {name} SET LOCATION {location}")
        else:
            self._target.spark.sql(
                f"CREATE TABLE {name} USING parquet LOCATION {location} "
                f"TBLPROPERTIES ('{OWNER}' = '1')"
            )
        self._record(run.folder.parent.parent).write_text(run.id)

    def retire(self, store: RunStore) -> None:
        """Drops the table. It is external, so the run keeps its files.

        The record is deleted first, since a retry after a crash finds records by their tables.
        """
        record = self._record(store.root)
        run_id = record.text_if_any()
        record.delete()
        try:
            with self._target.refusals("drop"):
                self._target.spark.sql(f"DROP TABLE IF EXISTS {self._target.sql_name}")
        except ConfigError:
            if run_id:
                record.write_text(run_id)
            raise

    def _record(self, output: Location) -> Location:
        return output / _IN_USE / hashlib.sha256(self._full_name().encode()).hexdigest()[:16]

    def _full_name(self) -> str:
        catalog, name = self._target.spark.catalog, self._target.name
        parts = [catalog.currentCatalog(), catalog.currentDatabase()]
        return ".".join([*parts[: 2 - name.count(".")], name]).lower()


def _lake_leftover(
    target: CatalogTable, ending: str, kind: LakeFormat, store: RunStore
) -> Leftover | None:
    """Returns the table as a leftover, if it holds the lists named `ending` of this store."""
    marks = target.properties()
    table = marks.get(_TABLE, ending)
    if marks.get(_STORE) != store.id or short_name(table) != ending:
        return None
    export = LakeTable(target, table, kind)
    served = export.served(store)
    return Leftover(f"{ending}_table", served.run_id, export.retire) if served else None


class LakeTable(_TableDestination):
    """A Delta or Iceberg table, whose rows are replaced by the live run's in one commit.

    A rollback commits the earlier run's rows anew, so it works after VACUUM or expire_snapshots.
    """

    writes_at_switch = True

    def __init__(self, target: CatalogTable, table: str, kind: LakeFormat) -> None:
        super().__init__(target, table)
        self._kind = kind

    def check_writable(self, store: RunStore) -> None:
        if self._target.exists():
            self._target.check_alterable()
        else:  # Iceberg keeps a dropped table's files unless told otherwise
            self._target.check_creatable(self._kind, "PURGE" if self._kind == "iceberg" else "")

    def served(self, store: RunStore) -> Served | None:
        if not self._target.exists():
            return None
        marks = self._target.properties()
        whose = marks[OWNER], marks.get(_STORE) == store.id
        try:
            with reading(self._target.name):
                row = self._target.read().select("run_id", "date").first()
        except Damaged:  # its files are lost, which the next commit fixes
            return Served(None, None, *whose)
        return Served(row["run_id"], row["date"], *whose) if row else None

    def is_whole(self, run: Run) -> bool:
        with suppress(Damaged), reading(self._target.name):
            counts = self._target.read().groupBy("run_id").count().collect()
            return dict(map(tuple, counts)) == {run.id: written_rows(run.manifest, self._table)}
        return False

    def switch(self, run: Run) -> None:
        target, lists = self._target, run.read(self._table)
        store = store_holding(run)
        marks = {OWNER: masked(store.root), _STORE: store.id, _TABLE: self._table}
        with target.refusals("write"):
            if not target.exists():
                writer = lists.writeTo(target.sql_name).using(self._kind)
                for key, value in marks.items():
                    writer = writer.tableProperty(key, value)
                return writer.create()
            target.add_missing_columns(lists)
            lists = self._no_rows().unionByName(lists, allowMissingColumns=True)
            writer = lists.writeTo(target.sql_name).options(**self._refusing_conflicts())
            if run.lease:
                run.lease.check()
            writer.overwrite(F.lit(True))
            found = target.properties()
            # They differ if the table has been taken over, or is one of release 0.3.
            if any(found.get(key) != marks[key] for key in (_STORE, _TABLE)):
                target.set_properties(marks)

    def retire(self) -> None:
        """Empties the table in one commit, so that it keeps its history and its readers' rights."""
        with self._target.refusals("empty"):
            writer = self._no_rows().writeTo(self._target.sql_name)
            writer.options(**self._refusing_conflicts()).overwrite(F.lit(True))

    def _no_rows(self) -> DataFrame:
        return self._target.spark.createDataFrame([], self._target.read().schema)

    def _refusing_conflicts(self) -> dict[str, str]:
        """Returns options that fail the commit if another came first. Delta needs none."""
        if self._kind == "delta":
            return {}
        version = IcebergTable.named(self._target.spark, self._target.sql_name).head(MAIN)
        since = {"validate-from-snapshot-id": version} if version else {}
        return {"isolation-level": "serializable", **since}
