"""Chooses the kind of table export, from the config and from what the catalog holds."""

from collections.abc import Collection, Iterator

from recsys_spark.config.publishing import TableExport, TableFormat
from recsys_spark.engine.spark import connectors
from recsys_spark.engine.spark.lazy import Session, started
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.base import Destination, Leftover
from recsys_spark.publish.exports.catalog_table import CatalogTable
from recsys_spark.publish.exports.lake_table import DeltaFolder, LakeTable, lake_leftover
from recsys_spark.publish.exports.parquet_table import ParquetTable, parquet_leftover
from recsys_spark.runs.served_tables import RECOMMENDATIONS, short_name
from recsys_spark.runs.store import RunStore
from recsys_spark.tables.catalog import lake_format

_KEY = "export.table"


def table_export(session: Session, config: TableExport, table: str) -> Destination:
    """Returns the export of one of the run's tables of lists."""
    spark = started(session)
    ending = "" if table == RECOMMENDATIONS else f"_{short_name(table)}"
    if config.path:
        connectors.require(spark, "delta", f"{_KEY}.path")
        folder = Location(spark, config.path.rstrip("/") + ending)
        return LakeTable(DeltaFolder(folder), table, "delta")
    target = CatalogTable(spark, f"{config.name}{ending}")
    with target.refusals("look up"):
        found = lake_format(spark, target.sql_name, _KEY) or _implied_format(target)
    kind = config.format or found or "parquet"
    if found and found != kind:
        raise ConfigError(
            f"{_KEY}.format is {kind}, but {target.name} or its catalog is of {found}. "
            "Choose another name, or drop that table."
        )
    if kind == "parquet":
        return ParquetTable(target, table)
    connectors.require(spark, kind, f"{_KEY}.format")
    return LakeTable(target, table, kind)


def table_leftovers(
    config: TableExport, store: RunStore, kept: Collection[str]
) -> Iterator[Leftover]:
    """Yields this store's tables beside the main one whose short names are not in `kept`."""
    spark = store.root.spark
    folder = Location(spark, config.path) if config.path else None
    main = DeltaFolder(folder) if folder else CatalogTable(spark, str(config.name))
    for ending, target in main.siblings().items():
        is_left = ending not in kept and target.is_marked()
        if is_left and (found := _leftover(target, ending, store)):
            yield found


def _leftover(target: CatalogTable, ending: str, store: RunStore) -> Leftover | None:
    """Uses the table's own format, since the config's may have changed."""
    with target.refusals("look up"):
        if kind := lake_format(target.spark, target.sql_name, _KEY):
            return lake_leftover(target, ending, kind, store)
        return parquet_leftover(target, ending, store)


def _implied_format(target: CatalogTable) -> TableFormat | None:
    """Returns the format that the catalog requires, or parquet if a plain table exists."""
    spark, (first, *rest) = target.spark, target.name.split(".")
    named = spark.conf.get(f"spark.sql.catalog.{first}", None) if rest else None
    catalog = named or spark.conf.get(f"spark.sql.catalog.{spark.catalog.currentCatalog()}", None)
    if catalog == connectors.ICEBERG_CATALOG:
        return "iceberg"
    return "parquet" if target.exists() else None
