"""A Delta or Iceberg table, whose rows are replaced by the live run's in one commit.

A rollback commits the earlier run's rows anew, so it works after VACUUM or expire_snapshots.
"""

from contextlib import suppress

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.fields import LakeFormat
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Damaged
from recsys_spark.masking import masked
from recsys_spark.publish.exports.base import Leftover, Served, store_holding
from recsys_spark.publish.exports.catalog_table import (
    OWNER,
    CatalogTable,
    TableDestination,
    endings,
)
from recsys_spark.runs.integrity import reading
from recsys_spark.runs.served_tables import short_name, written_rows
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.tables.catalog import quoted_path
from recsys_spark.tables.iceberg import MAIN, IcebergTable

_STORE = "recsys_spark.store"  # a hash of the output folder, which OWNER shows masked
_TABLE = "recsys_spark.table"  # the run's table that it holds, which release 0.3 did not record


class DeltaFolder(CatalogTable):
    """A Delta table that is known by its path alone."""

    def __init__(self, folder: Location) -> None:
        super().__init__(folder.spark, folder.shown, quoted_path("delta", str(folder)))
        self._folder = folder

    def exists(self) -> bool:
        log = (self._folder / "_delta_log").entries()
        return any(entry.name.endswith(".json") for entry in log)

    def siblings(self) -> dict[str, CatalogTable]:
        parent, own = self._folder.parent, self._folder.name
        found = endings(own, (entry.name for entry in parent.entries()))
        return {each: DeltaFolder(parent / f"{own}_{each}") for each in found}

    def check_database(self) -> None:
        """The folder takes the database's place. It must hold no files but a table's."""
        names = {entry.name for entry in self._folder.entries() if entry.name[0] != "."}
        if self._folder.file_size() or (names and "_delta_log" not in names):
            raise ConfigError(
                f"export.table.path: {self.name} holds other files. Use a new folder."
            )

    def check_creatable(self, using: str, drop_options: str = "") -> None:
        self._folder.check_writable()


def lake_leftover(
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


class LakeTable(TableDestination):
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
