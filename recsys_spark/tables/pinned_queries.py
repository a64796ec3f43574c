"""Runs a query with each Delta or Iceberg table at its snapshot, also behind views.

A catalog's view is rebuilt from its text, so that the tables in that text can be replaced.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import product
from typing import NamedTuple
from uuid import uuid4

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.errors import describe
from recsys_spark.tables import snapshots
from recsys_spark.tables.catalog import details, lake_format
from recsys_spark.tables.columns import quoted
from recsys_spark.tables.sql_names import Span, redirections, replaced, tables_in

_ANSI, _TIME_ZONE = "spark.sql.ansi.enabled", "spark.sql.session.timeZone"

log = logging.getLogger(__name__)


class TemporaryViews(ExitStack):
    """Drops its views as it closes. A DataFrame that was made from them stays valid."""

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self._spark = spark

    def add(self, rows: str | DataFrame) -> str:
        """Creates a view and returns its name. A view made from SQL keeps the current settings."""
        name = f"recsys_spark_{uuid4().hex}"
        if isinstance(rows, str):
            self._spark.sql(f"CREATE TEMPORARY VIEW {name} AS {rows}")
        else:
            rows.createTempView(name)
        if not is_remote(self._spark):  # where each use of a frame looks its views up again
            self.callback(self._spark.catalog.dropTempView, name)
        return name


class View(NamedTuple):
    rows: DataFrame
    text: str
    namespace: str | None  # where the names in its text are looked up
    settings: dict[str, str]  # the creator's values of the settings that a run tends to change

    @classmethod
    def named(cls, spark: SparkSession, name: str) -> "View | None":
        """Returns None for a table, and for a view whose text Spark does not show."""
        try:
            found = details(spark, name)
        except AnalysisException:
            return None
        if not found.get("View Text"):
            return None
        settings = {_ANSI: "false"} | dict(_recorded_settings(spark, name))
        namespace = found.get("View Catalog and Namespace")
        return cls(spark.table(name), found["View Text"], namespace, settings)

    @contextmanager
    def as_created(self) -> Iterator[None]:
        """Applies the namespace and the settings that the view was created with."""
        spark = self.rows.sparkSession
        with _with_settings(spark, self.settings), ExitStack() as undo:
            if self.namespace:
                catalog, database = spark.catalog.currentCatalog(), spark.catalog.currentDatabase()
                spark.sql(f"USE {self.namespace}")
                undo.callback(spark.sql, f"USE {quoted(catalog)}.{database}".rstrip("."))
            yield

    def columns_in(self, copy: DataFrame) -> list[str] | None:
        """Returns the columns of `copy` that equal the view, or None if there are none.

        `copy` is made from the view's text. It has extra columns if the text has a `*`, and its
        table has gained a column since the view was created.
        """
        choices = copy.columns[: len(self.rows.columns)], self.rows.columns
        # Spark 4 casts a view's columns in ANSI mode, and Spark 3 in its creator's mode.
        for columns, ansi in product(choices, ("true", "false")):
            with suppress(AnalysisException):
                if any(map(self.rows.sameSemantics, (copy, self.taken_from(copy, columns, ansi)))):
                    return columns
        return None

    def taken_from(self, copy: DataFrame, columns: list[str], ansi: str = "true") -> DataFrame:
        """Selects `columns` from `copy`, with the view's own names and types."""
        pairs = zip(map(quoted, columns), self.rows.schema, strict=True)
        with _with_settings(copy.sparkSession, {_ANSI: ansi}):
            return copy.select([F.col(at).cast(to.dataType).alias(to.name) for at, to in pairs])


@contextmanager
def _with_settings(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            spark.conf.unset(key) if old is None else spark.conf.set(key, old)


def _recorded_settings(spark: SparkSession, view: str) -> Iterator[tuple[str, str]]:
    for key in (_ANSI, _TIME_ZONE):
        (row,) = spark.sql(f"SHOW TBLPROPERTIES {view} ('view.sqlConfig.{key}')").collect()
        if "does not have property" not in row["value"]:
            yield key, row["value"]


def table(spark: SparkSession, name: str, key: str) -> DataFrame:
    """Reads a table or a view of any format, for the config section `key`."""
    with TemporaryViews(spark) as temporary:
        pinned = _Pinner(spark, key, temporary).name(name)
        if isinstance(pinned, DataFrame):
            return pinned
        return spark.table(name) if pinned == name else spark.sql(f"SELECT * FROM {pinned}")


def query(spark: SparkSession, sql: str, key: str) -> DataFrame:
    with TemporaryViews(spark) as temporary:
        return spark.sql(_Pinner(spark, key, temporary).sql(sql))


class _Pinner:
    def __init__(self, spark: SparkSession, key: str, temporary: TemporaryViews) -> None:
        self._spark, self._key, self._temporary = spark, key, temporary

    def sql(self, sql: str) -> str:
        texts: dict[Span, str] = {}
        pin = cache(self.name)
        for name in tables_in(self._spark, sql):
            if isinstance(pinned := pin(name[0]), str):
                texts[name.span()] = pinned
            else:
                texts |= redirections(self._spark, sql, name, self._temporary.add(pinned))
        return replaced(sql, texts)

    def name(self, name: str) -> str | DataFrame:
        """Returns what to read in place of `name`, or `name` itself if there is nothing to pin."""
        if kind := lake_format(self._spark, name, self._key):
            return snapshots.read_name(self._spark, name, kind)
        view = View.named(self._spark, name)
        if view and (columns := self._columns_to_rebuild(name, view)):
            with view.as_created():
                return view.taken_from(self._as_view(self.sql(view.text)), columns)
        return name

    def _columns_to_rebuild(self, name: str, view: View) -> list[str] | None:
        """Returns None if no lake table is behind the view, or if its text cannot replace it."""
        try:
            if not self._reaches_a_lake(view):
                return None
            with view.as_created():
                if columns := view.columns_in(self._as_view(view.text)):
                    return columns
            reason = "its text gives another query in this session"
        except (PySparkException, Py4JJavaError) as error:  # such as no right to its tables
            reason = describe(error)
        log.warning(
            "%s: the tables behind the view %s cannot be pinned, so a commit during the run may "
            "change its rows (%s). To pin them, put the view's query in %s.sql.",
            self._key,
            name,
            reason,
            self._key,
        )
        return None

    def _reaches_a_lake(self, view: View) -> bool:
        with view.as_created():
            for name in {each[0] for each in tables_in(self._spark, view.text)}:
                if lake_format(self._spark, name, self._key):
                    return True
                if (inner := View.named(self._spark, name)) and self._reaches_a_lake(inner):
                    return True
        return False

    def _as_view(self, sql: str) -> DataFrame:
        return self._spark.table(self._temporary.add(sql))
