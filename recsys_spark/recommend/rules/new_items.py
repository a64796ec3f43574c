"""`new_items_share` and `recent_releases_share`: give some slots of each list to new items."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.rules.base import ListShare, Reordering, require
from recsys_spark.recommend.rules.new_items_step import NewItemsStep, RecentReleasesStep

if TYPE_CHECKING:
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.sharding import ShardParts


class NewItemsShare(Reordering):
    key = "new_items_share"
    setting = (
        ListShare | None,
        Field(
            default=None,
            description="The share of each list that goes to catalogue items without a rating in "
            "the window, by their content. If unset, no slots are kept for them.",
        ),
    )
    adds_unseen_items = lists_unrated = True

    def check(self, key: str, config: Config) -> None:
        require(config.catalogue, key, "a catalogue")

    def add_to_shard(self, value: float, parts: ShardParts) -> None:
        shard, _, model, _, _ = parts
        if shard.new_items and spec_class(model.summary).is_personal:
            shard.add(NewItemsStep(shard.new_items, value), is_personal=True)


class RecentReleasesShare(Reordering):
    key = "recent_releases_share"
    setting = (
        Annotated[float, Field(ge=0, le=0.5)],
        Field(
            default=0.05,
            description="With `catalogue.released`, this share of each list goes to the releases "
            "of the last 7 days, until the ranker has learned to place them. With 0, none does.",
        ),
    )

    def applies_to(self, config: Config) -> bool:
        return bool(config.catalogue and config.catalogue.released)

    def add_to_shard(self, value: float, parts: ShardParts) -> None:
        shard, data, model, settings, tables = parts
        is_wanted = settings.is_ranked and spec_class(model.summary).is_personal
        if not (is_wanted and tables.new_items) or shard.ranks_new_items:
            return
        positions = tables.new_items.recent_releases(data)
        is_rated = positions < data.items.size
        rated = positions[is_rated & np.isin(positions, shard.items["index"].to_numpy())]
        # With `new_items_share`, the unrated ones have their slots already.
        unrated = positions[~is_rated & (not settings.new_items_share)]
        if len(rated) or len(unrated):
            indices = shard.number(tables.new_items.content.ids.take(unrated))
            positions, indices = np.append(rated, unrated), np.append(rated, indices).astype("i4")
            # Every release should be shown, so none is favoured for its predicted popularity.
            items = tables.new_items.as_items(positions, indices, np.ones(len(positions)))
            shard.add(RecentReleasesStep(items, value), is_personal=True)
