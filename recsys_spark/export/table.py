"""A catalog table over the live run's Parquet.

Publishing changes only the table's location. An overwrite would drop the table first, and leave
readers with nothing if it then failed.
"""

from contextlib import suppress
from datetime import date

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from recsys_spark.errors import ConfigError, first_line
from recsys_spark.runs.store import Run, RunStore

_OWNER = "recsys_spark.export"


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

    def served_date(self) -> date | None:
        with suppress(AnalysisException):  # there is no table, or its folder has been deleted
            self._spark.catalog.refreshTable(self._quoted)
            row = self._spark.table(self._quoted).select("date").first()
            return row[0] if row else None
        return None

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

    def prune(self, store: RunStore) -> None:
        """It has no files of its own."""

    def _add_missing_columns(self, run: Run) -> None:
        """An experiment adds some. For a run without them they are null."""
        present = [column.name for column in self._spark.catalog.listColumns(self._quoted)]
        columns = run.read(self._table).dtypes
        if missing := [f"`{name}` {kind}" for name, kind in columns if name not in present]:
            self._spark.sql(f"ALTER TABLE {self._quoted} ADD COLUMNS ({', '.join(missing)})")

    def _exists(self) -> bool:
        return self._spark.catalog.tableExists(self._quoted)

    def _properties(self) -> list[str]:
        return [row.key for row in self._spark.sql(f"SHOW TBLPROPERTIES {self._quoted}").collect()]
