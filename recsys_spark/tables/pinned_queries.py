"""Runs a query with each Delta or Iceberg table at its snapshot, also behind views."""

import logging
from functools import cache

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.errors import describe
from recsys_spark.tables import snapshots
from recsys_spark.tables.catalog import lake_format
from recsys_spark.tables.sql_names import Span, redirections, replaced, tables_in
from recsys_spark.tables.views import TemporaryViews, View

log = logging.getLogger(__name__)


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
        """What to read in its place, which is the name itself if there is nothing to pin."""
        if kind := lake_format(self._spark, name, self._key):
            return snapshots.read_name(self._spark, name, kind)
        view = View.named(self._spark, name)
        if view and (columns := self._columns_to_rebuild(name, view)):
            with view.as_created():
                return view.taken_from(self._as_view(self.sql(view.text)), columns)
        return name

    def _columns_to_rebuild(self, name: str, view: View) -> list[str] | None:
        """None if no lake table is behind the view, or its text cannot stand in for it."""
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
            *(self._key, name, reason, self._key),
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
