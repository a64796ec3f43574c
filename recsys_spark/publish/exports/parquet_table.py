"""A catalog table over the live run's Parquet.

Publishing changes only the table's location. An overwrite would drop the table first, and leave
readers with nothing if it then failed.
"""

import hashlib
from functools import partial
from urllib.parse import unquote

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.catalog_table import OWNER, CatalogTable, literal
from recsys_spark.publish.exports.served import Leftover, Served, output_of
from recsys_spark.runs.served_tables import short_name, written_rows
from recsys_spark.runs.store import Run, RunStore, is_run_id
from recsys_spark.tables.catalog import details

_IN_USE = "_tables"  # in the output folder: a file for each table, with the id of its run


def runs_in_tables(store: RunStore) -> set[str]:
    """The runs whose folders a table reads, even one that the config no longer has."""
    return {file.text_if_any() or "" for file in (store.root / _IN_USE).children()}


def parquet_leftover(target: CatalogTable, ending: str, store: RunStore) -> Leftover | None:
    """None unless it reads the table that its name's ending stands for, in a run of this store."""
    parts = details(target.spark, target.sql_name)["Location"].rstrip("/").split("/")
    for table in (parts[-1], "/".join(parts[-2:])):
        export = ParquetTable(target, table)
        served = export.served(store) if short_name(table) == ending else None
        if served and served.is_ours and is_run_id(served.run_id or ""):
            return Leftover(f"{ending}_table", served.run_id, partial(export.retire, store))
    return None


class ParquetTable:
    writes_at_switch = False

    def __init__(self, target: CatalogTable, table: str) -> None:
        """`table` is the run's table that `target` serves."""
        self._spark, self._target, self._table = target.spark, target, table

    def check(self) -> None:
        self._target.check_database()
        self._target.check_ours()

    def check_writable(self, store: RunStore) -> None:
        if self._target.exists():
            return self._target.check_alterable()
        with (store.root / "table").draft() as empty:  # external, as the real table is
            self._target.check_creatable(f"parquet LOCATION {literal(str(empty))}")

    def served(self, store: RunStore) -> Served | None:
        if not self._target.exists():
            return None
        location = details(self._spark, self._target.sql_name)["Location"]
        output, run_id = output_of(location.rstrip("/").removesuffix(f"/{self._table}"))
        ours = store.is_at(output) or store.is_at(unquote(output))  # as Spark's versions write it
        run = store.find(unquote(run_id)) if ours else None
        return Served(unquote(run_id), run.manifest.date if run else None, output, ours)

    def is_whole(self, run: Run) -> bool:
        return self._target.read().count() == written_rows(run.manifest, self._table)

    def prepare(self, run: Run) -> str:
        return self._target.name

    def switch(self, run: Run) -> None:
        name, location = self._target.sql_name, literal(str(run.folder / self._table))
        if self._target.exists():
            self._target.add_missing_columns(run.read(self._table))
            self._spark.sql(f"ALTER TABLE {name} SET LOCATION {location}")
        else:
            self._spark.sql(
                f"CREATE TABLE {name} USING parquet LOCATION {location} "
                f"TBLPROPERTIES ('{OWNER}' = '1')"
            )
        self._record(run.folder.parent.parent).write_text(run.id)

    def retire(self, store: RunStore) -> None:
        """Drops it. It is external, so the run keeps its files.

        Its record goes first, since a repeat after a crash could not find one without a table.
        """
        record = self._record(store.root)
        run_id = record.text_if_any()
        record.delete()
        try:
            with self._target.refusals("drop"):
                self._spark.sql(f"DROP TABLE IF EXISTS {self._target.sql_name}")
        except ConfigError:
            if run_id:
                record.write_text(run_id)
            raise

    def prune(self, store: RunStore) -> None:
        """It has no files of its own."""

    def _record(self, output: Location) -> Location:
        return output / _IN_USE / hashlib.sha256(self._full_name().encode()).hexdigest()[:16]

    def _full_name(self) -> str:
        catalog, name = self._spark.catalog, self._target.name
        parts = [catalog.currentCatalog(), catalog.currentDatabase()]
        return ".".join([*parts[: 2 - name.count(".")], name]).lower()
