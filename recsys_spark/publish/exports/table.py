"""A catalog table over the live run's Parquet.

Publishing changes only the table's location. An overwrite would drop the table first, and leave
readers with nothing if it then failed.
"""

import hashlib
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from recsys_spark.errors import ConfigError, first_line
from recsys_spark.publish.exports.served import Served, output_of
from recsys_spark.runs.store import Run, RunStore

_OWNER = "recsys_spark.export"
_IN_USE = "_tables"  # in the output folder: a file for each table, with the id of its run


def runs_in_tables(store: RunStore) -> set[str]:
    """The runs whose folders a table reads, even one that the config no longer has."""
    return {file.text_if_any() or "" for file in (store.root / _IN_USE).children()}


class CatalogTable:
    def __init__(self, spark: SparkSession, name: str, table: str) -> None:
        self._spark, self._table = spark, table
        self._name = name if table == "recommendations" else f"{name}_{table}"
        self._quoted = ".".join(f"`{part}`" for part in self._name.split("."))

    def check(self) -> None:
        database = self._quoted.rpartition(".")[0]
        try:
            if database and not self._spark.catalog.databaseExists(database):
                raise ConfigError(f"export.table: there is no database {database}. Create it.")
            if self._exists() and _OWNER not in self._properties():
                raise ConfigError(
                    f"export.table: {self._name} exists, and an export didn't create it. "
                    "Choose another name, or drop it yourself."
                )
        except AnalysisException as error:
            raise ConfigError(f"export.table: {first_line(error)}") from None

    def served(self, store: RunStore) -> Served | None:
        if not self._exists():
            return None
        rows = self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._quoted}").collect()
        location = next(row[1] for row in reversed(rows) if row[0] == "Location")
        output, run_id = output_of(location.rstrip("/").rpartition("/")[0])
        ours = store.is_at(output) or store.is_at(unquote(output))  # as Spark's versions write it
        run = store.find(unquote(run_id)) if ours else None
        return Served(unquote(run_id), run.manifest.date if run else None, output, ours)

    def prepare(self, run: Run) -> str:
        return self._name

    def switch(self, run: Run) -> None:
        location = str(run.folder / self._table).replace("\\", "\\\\").replace("'", "\\'")
        if self._exists():
            self._add_missing_columns(run)
            self._spark.sql(f"ALTER TABLE {self._quoted} SET LOCATION '{location}'")
        else:
            self._spark.sql(
                f"CREATE TABLE {self._quoted} USING parquet LOCATION '{location}' "
                f"TBLPROPERTIES ('{_OWNER}' = '1')"
            )
        record = hashlib.sha256(self._full_name().encode()).hexdigest()[:16]
        (run.folder.parent.parent / _IN_USE / record).write_text(run.id)

    def prune(self, store: RunStore) -> None:
        """It has no files of its own."""

    def _add_missing_columns(self, run: Run) -> None:
        """An experiment adds some. For a run without them they are null."""
        present = [column.name for column in self._spark.catalog.listColumns(self._quoted)]
        columns = run.read(self._table).dtypes
        if missing := [f"`{name}` {kind}" for name, kind in columns if name not in present]:
            self._spark.sql(f"ALTER TABLE {self._quoted} ADD COLUMNS ({', '.join(missing)})")

    def _full_name(self) -> str:
        catalog = self._spark.catalog
        parts = [catalog.currentCatalog(), catalog.currentDatabase()]
        return ".".join([*parts[: 2 - self._name.count(".")], self._name]).lower()

    def _exists(self) -> bool:
        return self._spark.catalog.tableExists(self._quoted)

    def _properties(self) -> list[str]:
        return [row.key for row in self._spark.sql(f"SHOW TBLPROPERTIES {self._quoted}").collect()]
