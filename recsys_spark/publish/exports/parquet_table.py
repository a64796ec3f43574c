"""A catalog table over the live run's Parquet.

Publishing changes only the table's location. An overwrite would drop the table first, and leave
readers with nothing if it then failed.
"""

import hashlib
from functools import partial
from urllib.parse import unquote

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.base import Leftover, Served, split_run_folder
from recsys_spark.publish.exports.catalog_table import (
    OWNER,
    CatalogTable,
    TableDestination,
    literal,
)
from recsys_spark.runs.served_tables import short_name, written_rows
from recsys_spark.runs.store import Run, RunStore, is_run_id
from recsys_spark.tables.catalog import details

_IN_USE = "_tables"  # in the output folder: a file for each table, with the id of its run


def runs_in_tables(store: RunStore) -> set[str]:
    """Returns the runs whose folders a table reads, even a table that the config no longer has."""
    return {file.text_if_any() or "" for file in (store.root / _IN_USE).children()}


def parquet_leftover(target: CatalogTable, ending: str, store: RunStore) -> Leftover | None:
    """Returns the table as a leftover, if it reads the lists named `ending` of this store."""
    parts = details(target.spark, target.sql_name)["Location"].rstrip("/").split("/")
    for table in (parts[-1], "/".join(parts[-2:])):
        export = ParquetTable(target, table)
        served = export.served(store) if short_name(table) == ending else None
        if served and served.is_ours and is_run_id(served.run_id or ""):
            return Leftover(f"{ending}_table", served.run_id, partial(export.retire, store))
    return None


class ParquetTable(TableDestination):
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
