"""Rebuilds a catalog's view from its text, so that the tables in that text can be replaced."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import NamedTuple
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.tables.catalog import details
from recsys_spark.tables.columns import quoted

_ANSI, _TIME_ZONE = "spark.sql.ansi.enabled", "spark.sql.session.timeZone"


class TemporaryViews(ExitStack):
    """Drops its views as it closes. A DataFrame that was made from them stays valid."""

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self._spark = spark

    def add(self, rows: str | DataFrame) -> str:
        """Returns the name of a new view. One of SQL keeps the settings that apply now."""
        name = f"recsys_spark_{uuid4().hex}"
        if isinstance(rows, str):
            self._spark.sql(f"CREATE TEMPORARY VIEW {name} AS {rows}")
        else:
            rows.createTempView(name)
        self.callback(self._spark.catalog.dropTempView, name)
        return name


class View(NamedTuple):
    rows: DataFrame
    text: str
    namespace: str | None  # in which its text's names are looked up
    settings: dict[str, str]  # those of its creator's that a run is likely to have changed

    @classmethod
    def named(cls, spark: SparkSession, name: str) -> "View | None":
        """None for a table, and for a view whose text Spark does not show."""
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
        """In the block, SQL means what it meant to the view's creator."""
        spark = self.rows.sparkSession
        with _with_settings(spark, self.settings), ExitStack() as undo:
            if self.namespace:
                catalog, database = spark.catalog.currentCatalog(), spark.catalog.currentDatabase()
                spark.sql(f"USE {self.namespace}")
                undo.callback(spark.sql, f"USE {quoted(catalog)}.{database}".rstrip("."))
            yield

    def columns_in(self, copy: DataFrame) -> list[str] | None:
        """The columns of `copy`, made from the text, that Spark finds to be exactly the view.

        They are fewer than all if the text has a `*`, and its table has gained a column since.
        """
        choices = copy.columns[: len(self.rows.columns)], self.rows.columns
        # Spark 4 casts a view's columns in ANSI mode, and Spark 3 in its creator's mode.
        for columns, ansi in product(choices, ("true", "false")):
            with suppress(AnalysisException):
                if any(map(self.rows.sameSemantics, (copy, self.taken_from(copy, columns, ansi)))):
                    return columns
        return None

    def taken_from(self, copy: DataFrame, columns: list[str], ansi: str = "true") -> DataFrame:
        """Those columns, with the view's own names and types."""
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
