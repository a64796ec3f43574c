"""The target of a table export: a name in a catalog or a Delta folder, marked by a property."""

import logging
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, describe
from recsys_spark.tables.catalog import quoted_path

log = logging.getLogger(__name__)

OWNER = "recsys_spark.export"


def literal(text: str) -> str:
    """Quotes the text as a SQL string."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _quoted(name: str) -> str:
    return ".".join(f"`{part}`" for part in name.split("."))


def _endings(stem: str, names: Iterable[str]) -> list[str]:
    """Returns the suffix of each name that has the form `stem`_suffix."""
    found = (re.fullmatch(rf"{re.escape(stem)}_(\w+)", name) for name in names)
    return sorted(each[1] for each in found if each)


class CatalogTable:
    def __init__(self, spark: SparkSession, name: str, sql_name: str | None = None) -> None:
        self.spark, self.name, self.sql_name = spark, name, sql_name or _quoted(name)

    def exists(self) -> bool:
        return self.spark.catalog.tableExists(self.sql_name)

    def read(self) -> DataFrame:
        """Reads the current rows, bypassing the session's cache."""
        self.spark.sql(f"REFRESH TABLE {self.sql_name}")
        return self.spark.table(self.sql_name)

    def properties(self) -> dict[str, str]:
        return dict(map(tuple, self.spark.sql(f"SHOW TBLPROPERTIES {self.sql_name}").collect()))

    def set_properties(self, properties: dict[str, str]) -> None:
        pairs = ", ".join(f"{literal(key)} = {literal(value)}" for key, value in properties.items())
        self.spark.sql(f"ALTER TABLE {self.sql_name} SET TBLPROPERTIES ({pairs})")

    def siblings(self) -> dict[str, "CatalogTable"]:
        """Returns the tables that are named like this one plus _suffix, by suffix."""
        database, _, own = self.name.rpartition(".")
        with self.refusals("list the tables beside"):
            where = f"IN {_quoted(database)}" if database else ""
            rows = self.spark.sql(f"SHOW TABLES {where}").collect()
        names = (row["tableName"].lower() for row in rows if not row["isTemporary"])
        found = _endings(own.lower(), names)
        return {each: CatalogTable(self.spark, f"{self.name}_{each}") for each in found}

    def is_marked(self) -> bool:
        """Whether an export created it. A table that cannot be looked up is someone else's."""
        with suppress(PySparkException, Py4JJavaError):
            return self.exists() and OWNER in self.properties()
        return False

    def add_missing_columns(self, lists: DataFrame) -> None:
        """Adds columns such as an experiment's. They are null for a run that lacks them."""
        present = self.spark.table(self.sql_name).columns
        if missing := [f"`{name}` {kind}" for name, kind in lists.dtypes if name not in present]:
            self.spark.sql(f"ALTER TABLE {self.sql_name} ADD COLUMNS ({', '.join(missing)})")

    def check_database(self) -> None:
        database = _quoted(self.name).rpartition(".")[0]
        with self.refusals("look up"):
            if database and not self.spark.catalog.databaseExists(database):
                raise ConfigError(f"export.table: there is no database {database}. Create it.")

    def check_ours(self) -> None:
        with self.refusals("look up"):
            if self.exists() and OWNER not in self.properties():
                raise ConfigError(
                    f"export.table: {self.name} exists, and an export didn't create it. "
                    "Choose another name, or drop it yourself."
                )

    def check_alterable(self) -> None:
        """Tests the right to alter the table, by setting a property to its present value."""
        with self.refusals("alter"):
            self.set_properties({OWNER: self.properties()[OWNER]})

    def check_creatable(self, using: str, drop_options: str = "") -> None:
        """Tests the right to create tables on another name, so readers never see an empty one."""
        trial = _quoted(f"{self.name}_check_{secrets.token_hex(4)}")
        with self.refusals("create"):
            self.spark.sql(f"CREATE TABLE {trial} (trial INT) USING {using}")
        try:
            self.spark.sql(f"DROP TABLE {trial} {drop_options}")
        except (PySparkException, Py4JJavaError) as error:
            log.warning("Drop the empty table %s, which was a test: %s", trial, describe(error))

    @contextmanager
    def refusals(self, action: str) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JJavaError) as error:
            raise ConfigError(
                f"export.table: cannot {action} {self.name}. Check its name, and this user's "
                f"rights to it and its database. {describe(error)}"
            ) from None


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
        found = _endings(own, (entry.name for entry in parent.entries()))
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
