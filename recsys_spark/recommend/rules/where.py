"""`where`: a SQL condition that every catalogue row of a listed item meets."""

from __future__ import annotations

from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

from pydantic import Field

from recsys_spark.config.fields import Text
from recsys_spark.recommend.rules.base import ItemCondition, ListDays, require

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.list_tables import TableReader


class Where(ItemCondition):
    key = "where"
    setting = (
        Text | None,
        Field(
            default=None,
            description="A SQL condition that an item's row of the catalogue must meet, and each "
            "of them if it has several. `{next_day}` is the day on which the lists are served, and "
            "`{date}` the run's date. If unset, items need not be in the catalogue.",
        ),
    )
    reason = "it does not meet `where`"

    def check(self, key: str, config: Config) -> None:
        require(config.catalogue, key, "a catalogue")

    def check_input(self, key: str, value: str, spark: SparkSession, config: Config) -> None:
        from recsys_spark.ingest import catalogue, conditions
        from recsys_spark.tables.opening import open_table

        assert config.catalogue
        wanted = replace(catalogue.column_spec(config.catalogue), only_names=True)
        items = open_table(spark, config.catalogue, "catalogue", wanted)
        conditions.parse(items, with_days(value, ListDays.after(date(2000, 1, 1))), key)

    def ids(self, key: str, value: str, reader: TableReader, days: ListDays) -> DataFrame:
        from recsys_spark.ingest.conditions import read_matching

        assert reader.config.catalogue
        condition, warn = with_days(value, days), not reader.is_for_training
        return read_matching(reader.spark, reader.config.catalogue, condition, key, warn)

    def is_dated(self, value: str) -> bool:
        return "{date}" in value or "{next_day}" in value


def with_days(condition: str, days: ListDays) -> str:
    return condition.replace("{date}", str(days.last)).replace("{next_day}", str(days.served))
