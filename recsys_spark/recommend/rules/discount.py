"""`sink_after`: moves down the items that a user was shown again and again without a click."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.shown import MOST_OF_A_USER
from recsys_spark.engine.base import Table
from recsys_spark.recommend.rules.base import Question, Reordering
from recsys_spark.recommend.rules.discount_step import UNCLICKED, DiscountStep

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.requests import UserColumns
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables


class ImpressionDiscount(Reordering):
    key = "sink_after"
    setting = (
        Annotated[float, Field(ge=0)],
        Field(
            default=3,
            description="With `impressions`, an item sinks in a user's list once it has been shown "
            "to them more than so many times without a click. With 0, nothing sinks.",
        ),
    )

    def applies_to(self, config: Config) -> bool:
        return bool(config.impressions)

    def add_to_shard(self, value: float, parts: ShardParts) -> None:
        if parts.data.shown:
            parts.shard.add(DiscountStep(value), is_personal=True)
            parts.shard.further_entries += MOST_OF_A_USER

    def add_columns(self, settings: Recommend, tables: SideTables, users: UserColumns) -> None:
        users.add_shown()
        if tables.lists_unrated(settings) and users.data.shown:
            users.add(UNCLICKED, _unclicked_without_ratings(users.data))

    def recorded(self, value: float) -> float:
        return value

    def reasons(self, asked: Question) -> Iterator[str]:
        limit, run = asked.facts.applied.get(self.key), asked.run
        if not (limit and run.manifest.impressions):
            return
        for row in run.rows_with("shown", "user", [asked.user]):
            if row["item"] == asked.item and not row["clicks"] and row["exposure"] > limit:
                yield f"it is discounted, after {row['exposure']:.0f} impressions without a click"


def _unclicked_without_ratings(data: Dataset) -> Table:
    """Returns each user's most shown such items, which have no index, by their ids."""
    assert data.shown
    pairs = data.shown.where("clicks", 0, 0).join(
        data.items.table.select(item="id"), "item", "anti"
    )
    return pairs.select("user", "exposure", "item").group_by(
        "user", "items", MOST_OF_A_USER, descending=True
    )
