"""`explore`: gives some slots of each list to new and little-shown items."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from recsys_spark.config.fields import Section, Seed
from recsys_spark.recommend.rules.base import Reordering
from recsys_spark.recommend.rules.explore_step import BY_CATEGORY

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.requests import UserColumns
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables


class Exploration(Section):
    """Gives some slots to new and little-shown items, which Thompson sampling picks."""

    share: Annotated[float, Field(gt=0, le=0.5)] = Field(
        default=0.1, description="The share of each list, which is at least one slot."
    )
    seed: Seed = Field(default=0, description="With the run's date, it decides every draw.")


class Explore(Reordering):
    key = "explore"
    setting = (
        Exploration | None,
        Field(
            default=None,
            description="Turns on exploration, which learns from `impressions`. Write `{}` for the "
            "defaults.",
        ),
    )
    adds_unseen_items = lists_unrated = True
    counted_source = "explore"

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        return replace(tables, content=reader.content) if reader.config.catalogue else tables

    def add_to_shard(self, value: Exploration, parts: ShardParts) -> None:
        from recsys_spark.recommend.rules.explore_pool import for_run

        shard, data, _, _, tables = parts
        if step := for_run(
            data, shard.items["index"], shard.number, value.share, value.seed, tables
        ):
            shard.add(step, is_personal=True)

    def add_columns(self, settings: Recommend, tables: SideTables, users: UserColumns) -> None:
        from recsys_spark.recommend.rules.explore_pool import shown_by_category

        users.keep_ratings()
        if users.data.shown and tables.content:
            users.add(BY_CATEGORY, shown_by_category(users.data.shown, tables.content))
