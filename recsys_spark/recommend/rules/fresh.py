"""`fresh`: adds items from the categories that a user has just liked."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self

import pyarrow as pa
from pydantic import Field, model_validator

from recsys_spark.config.fields import Section
from recsys_spark.dataset.dataset import Dataset, item_categories
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table, no_rows
from recsys_spark.engine.in_process import InProcess
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Ints
from recsys_spark.recommend.rules.base import (
    CONTENT,
    ListShare,
    Reordering,
    VisitorColumns,
    require,
)
from recsys_spark.recommend.rules.fresh_step import TOUCHED, FreshStep

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.requests import UserColumns
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.store import Run

_MOST_TOUCHED = 3
_LATEST = "extras/latest_rating"  # one row: the `seconds` since 1970 of any user's latest rating


class Fresh(Section):
    """Adds items from the categories that a user has just liked."""

    hours: Annotated[float, Field(gt=0, le=24 * 365)] = Field(
        default=24, description="How many hours before the data's last event count as recent."
    )
    share: ListShare = Field(
        default=0.2,
        description="The share of the list that is added. It is divided among the three "
        "categories that the user touched most.",
    )
    max_share: ListShare = Field(
        default=0.5,
        description="Items are added for a category only until it has this share of the list.",
    )

    @model_validator(mode="after")
    def _below_the_cap(self) -> Self:
        if self.share > self.max_share:
            raise ValueError("share cannot be more than max_share")
        return self


class FreshInterest(Reordering):
    key = "fresh"
    setting = (
        Fresh | None,
        Field(
            default=None,
            description="Turns on fresh interest. It needs `catalogue.categories` and times. Write "
            "`{}` for the defaults.",
        ),
    )
    adds_unseen_items = True

    def check(self, key: str, config: Config) -> None:
        require(config.source.dated, key, "source.time or source.partition")
        require(config.catalogue and config.catalogue.categories, key, "catalogue.categories")
        if len({each.fresh.hours for each in config.served_lists().values() if each.fresh}) > 1:
            raise ValueError("every list with `fresh` must have the same fresh.hours")

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        content, hours = reader.content, settings.fresh.hours
        _, touched = reader.once(
            tables.name, self.key, hours, lambda _: _touched(reader.run, content, hours)
        )
        return replace(tables, content=content, of_rules=tables.of_rules | {self.key: touched})

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        touched = no_rows(data.engine, "user string, touched array<string>")
        content = run.table(CONTENT, data.engine)
        latest = data.engine.table(pa.table({"seconds": [86_400.0 * (data.last_day + 1)]}))
        latest = run.table(_LATEST, data.engine) if run.has(_LATEST) else latest
        of_rules = tables.of_rules | {self.key: touched, _LATEST: latest}
        return replace(tables, content=content, of_rules=of_rules)

    def add_to_shard(self, value: Fresh, parts: ShardParts) -> None:
        from recsys_spark.recommend.sharding import with_column

        shard, data, model, settings, tables = parts
        assert tables.content
        items = with_column(shard.items, item_categories(data, tables.content), "categories")
        step = FreshStep(items, model.make_scorer, value.share, value.max_share, settings.fill)
        shard.add(step, is_personal=True)

    def add_columns(self, settings: Recommend, tables: SideTables, users: UserColumns) -> None:
        users.add(TOUCHED, tables.of_rules[self.key])

    def visitor_columns(self, value: Fresh, parts: ShardParts) -> VisitorColumns:
        assert parts.tables.content
        categories = item_categories(parts.data, parts.tables.content)["categories"]
        latest = parts.tables.of_rules[_LATEST].collect()["seconds"][0].as_py()

        def touched(items: Ints, seconds: Doubles) -> dict[str, pa.Array]:
            """As `_touched`, for one user."""
            hours = (seconds.max(initial=latest) - seconds) / 3600
            recent = pa.record_batch({"name": categories.take(items), "hours": hours})
            rows = pa.table(arrow.explode(recent.filter(hours < value.hours), "name"))
            names = rows.group_by("name").aggregate([("hours", "count"), ("hours", "min")])
            order = [
                ("hours_count", "descending"),
                ("hours_min", "ascending"),
                ("name", "ascending"),
            ]
            best = names.sort_by(order)["name"].to_pylist()[:_MOST_TOUCHED]
            return {TOUCHED: pa.array([best], pa.list_(pa.string()))}

        return touched


def _touched(run: Run, content: Table, hours: float) -> Table:
    """Returns the categories in which each user recently liked the most items.

    Recent means within `hours` of the latest rating of any user. Columns: user, touched.
    """
    from pyspark.sql import functions as F

    from recsys_spark.engine.spark.engine import from_frame, to_frame

    ratings = run.read("ratings")
    if "time" not in ratings.columns:
        raise ConfigError(f"Run {run.id} has no times for recommend.fresh. Run it from ingest.")
    seconds = F.col("time").cast("double")
    latest = ratings.agg(F.max(seconds)).collect()[0][0]
    run.save(_LATEST, InProcess().table(pa.table({"seconds": [latest]})))
    since = latest - 3600 * hours
    recent = ratings.where((seconds > since) & (F.col("rating") > run.manifest.neutral_rating))
    categories = to_frame(content).select(
        F.col("id").alias("item"), F.explode("categories").alias("name")
    )
    counts = recent.join(categories, "item", "inner").groupBy("user", "name")
    ranked = counts.agg((-F.count("*")).alias("fewer"), (-F.max(seconds)).alias("older"))
    best = F.sort_array(F.collect_list(F.struct("fewer", "older", "name")))["name"]
    return from_frame(ranked.groupBy("user").agg(F.slice(best, 1, _MOST_TOUCHED).alias("touched")))
