"""Tests that each configured table is there with its columns, without reading its rows."""

from dataclasses import replace

from pyspark.sql import SparkSession

from recsys_spark.config.inputs import ExternalLists, IdList, InputTable
from recsys_spark.config.schema import Config
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.ingest import catalogue, external_lists, groups
from recsys_spark.ingest.events import read_events
from recsys_spark.ingest.impressions import log
from recsys_spark.ingest.source import BEGINNING, SourceReader, Window
from recsys_spark.tables import id_lists
from recsys_spark.tables.columns import ColumnSpec
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.listing import reads_from
from recsys_spark.tables.opening import open_table

_IN_OUTPUT = ("runs", "CURRENT")


def check_outside_source(spark: SparkSession, config: Config) -> None:
    """Refuses an output or export folder that a later run would read as events."""
    if not config.source.path:
        return
    source = Location(spark, config.source.path)
    for key, path in {"output.path": config.output.path, **config.export.folders()}.items():
        folder = Location(spark, path)
        if reads_from(source, folder, _IN_OUTPUT if key == "output.path" else ()):
            raise ConfigError(
                f"{key} ({folder.shown}) is inside source.path ({source.shown}), so runs would "
                "read their own output. Move it out, or narrow source.path to the log's files."
            )


def check_source(spark: SparkSession, config: Config) -> None:
    with explaining_read_failures():
        rows = SourceReader(
            spark, config.source, config.ratings, "source", True
        ).rows_without_scan()
        any_days = Window(BEGINNING, BEGINNING)
        read_events(rows, config.source, config.ratings, any_days, any_days)


def check_impressions(spark: SparkSession, config: Config) -> None:
    assert config.impressions
    wanted = replace(log.column_spec(config.impressions), only_names=True)
    with explaining_read_failures():
        open_table(spark, config.impressions.log, log.KEY, wanted)


def check_other_tables(spark: SparkSession, config: Config) -> None:
    with explaining_read_failures():
        for key, table in config.side_inputs().items():
            open_table(spark, table, key, replace(_column_spec(table, key), only_names=True))
        if config.catalogue:
            wanted = catalogue.column_spec(config.catalogue, config.any_list_has("where"))
            open_table(spark, config.catalogue, "catalogue", replace(wanted, only_names=True))
        for rule, key, value in config.rules():
            rule.check_input(key, value, spark, config)


def _column_spec(table: InputTable, key: str) -> ColumnSpec:
    if isinstance(table, IdList):
        return id_lists.column_spec(table, key)
    if isinstance(table, ExternalLists):
        return external_lists.column_spec(table, key)
    return groups.column_spec(table, key)
