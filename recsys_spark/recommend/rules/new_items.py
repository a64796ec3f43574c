"""`new_items_share`: gives some slots of each list to catalogue items that have no rating."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from recsys_spark.config.model import models_with
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.rules.base import CONTENT, ListShare, Reordering, require
from recsys_spark.recommend.rules.new_items_embeddings import place
from recsys_spark.recommend.rules.new_items_step import NewItemsStep

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.store import Run


class NewItems(Reordering):
    key = "new_items_share"
    setting = (
        ListShare | None,
        Field(
            default=None,
            description="The share of each list that goes to catalogue items without a rating in "
            "the window. It needs a model with factors, and the catalogue's categories or "
            "keywords. If unset, no such items are inserted.",
        ),
    )
    adds_unseen_items = lists_unrated = True

    def check(self, key: str, config: Config) -> None:
        has_content = config.catalogue and (
            config.catalogue.categories or config.catalogue.keywords
        )
        require(has_content, key, "catalogue.categories or keywords")
        require(config.model.spec.has_factors, key, f"model.name {models_with('has_factors')}")

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        return replace(tables, content=reader.content)

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        return replace(tables, content=run.table(CONTENT, data.engine))

    def add_to_shard(self, value: float, parts: ShardParts) -> None:
        shard, data, model, _, tables = parts
        # A model that an evaluation compares may have no factors.
        if spec_class(model.summary).has_factors and (placed := place(data, model, tables)):
            shard.add(NewItemsStep(placed, model.make_scorer, value), is_personal=True)
            shard.unrated_items.append(placed)
