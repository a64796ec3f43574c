"""Tests that each configured table is there with its columns, without reading its rows."""

from dataclasses import replace

from pyspark.sql import SparkSession

from recsys_spark.config.inputs import Table
from recsys_spark.config.schema import Config
from recsys_spark.experiments import outside
from recsys_spark.ingest import catalogue, groups, id_lists
from recsys_spark.ingest.columns import Wanted
from recsys_spark.ingest.events import read_events
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.source import BEGINNING, SourceReader, Window
from recsys_spark.ingest.tables import open_table


def check_source(spark: SparkSession, config: Config) -> None:
    with explaining_read_failures():
        rows = SourceReader(spark, config.source, config.ratings, "source", True).glance()
        any_days = Window(BEGINNING, BEGINNING)
        read_events(rows, config.source, config.ratings, any_days, any_days)


def check_other_tables(spark: SparkSession, config: Config) -> None:
    tables: dict[str, tuple[Table, Wanted]] = {
        key: (ids, id_lists.wanted_of(ids, key)) for key, ids in config.id_lists().items()
    }
    if config.catalogue:
        tables["catalogue"] = config.catalogue, catalogue.wanted_of(config.catalogue)
    for name in ("friends", "segments"):
        if group := getattr(config.recommend, name):
            tables[f"recommend.{name}"] = group, groups.wanted_of(group, f"recommend.{name}")
    for name, strategy in config.experiment.strategies().items():
        if lists := strategy.lists:
            key = f"experiment.{name}.lists"
            tables[key] = lists, outside.wanted_of(lists, key)
    with explaining_read_failures():
        for key, (table, wanted) in tables.items():
            open_table(spark, table, key, replace(wanted, only_names=True))
