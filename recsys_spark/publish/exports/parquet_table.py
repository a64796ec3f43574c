"""A catalog table over the live run's Parquet.

Publishing changes only the table's location. An overwrite would drop the table first, and leave
readers with nothing if it then failed.
"""

import hashlib
from urllib.parse import unquote

from recsys_spark.io.tables.catalog import details
from recsys_spark.publish.exports.catalog_table import OWNER, CatalogTable, literal
from recsys_spark.publish.exports.served import Served, output_of
from recsys_spark.runs.served_tables import written_rows
from recsys_spark.runs.store import Run, RunStore

_IN_USE = "_tables"  # in the output folder: a file for each table, with the id of its run


def runs_in_tables(store: RunStore) -> set[str]:
    """The runs whose folders a table reads, even one that the config no longer has."""
    return {file.text_if_any() or "" for file in (store.root / _IN_USE).children()}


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
        record = hashlib.sha256(self._full_name().encode()).hexdigest()[:16]
        (run.folder.parent.parent / _IN_USE / record).write_text(run.id)

    def prune(self, store: RunStore) -> None:
        """It has no files of its own."""

    def _full_name(self) -> str:
        catalog, name = self._spark.catalog, self._target.name
        parts = [catalog.currentCatalog(), catalog.currentDatabase()]
        return ".".join([*parts[: 2 - name.count(".")], name]).lower()
