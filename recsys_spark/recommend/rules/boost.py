"""`boost`: gives some slots of each list to promoted items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from recsys_spark.config.inputs import IdList
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine.base import Table
from recsys_spark.recommend.rules.base import Question, Reordering
from recsys_spark.recommend.rules.boost_step import BoostStep

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.store import Run


class Promoted(IdList):
    """A table of promoted items, of which each list gets those that suit its user best."""

    share: Annotated[float, Field(gt=0, le=0.5)] = Field(
        default=0.1, description="The share of each list, rounded down, but at least one slot."
    )


class Boost(Reordering):
    key = "boost"
    setting = (Promoted | None, Field(default=None, description="Gives slots to promoted items."))
    counted_source = "promoted"

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        ((key, value),) = settings.rule_values(self.key).items()
        folder, ids = reader.stored(tables.name, self.key, value, partial(reader.ids, key, value))
        of_rules, folders = tables.of_rules | {self.key: ids}, tables.folders | {self.key: folder}
        return replace(tables, of_rules=of_rules, folders=folders)

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        ids = run.table(tables.folders[self.key], data.engine)
        return replace(tables, of_rules=tables.of_rules | {self.key: ids})

    def add_to_shard(self, value: Promoted, parts: ShardParts) -> None:
        shard, data, model, settings, tables = parts
        leads = promoted_items(data, tables)
        is_promoted = data.items.is_in(leads)
        promoted = shard.items.filter(is_promoted[shard.items["index"].to_numpy()])
        from_model = settings.is_ranked or (settings.fill and not settings.only_seen)
        new = shard.new_items if from_model else None
        if new:
            ids = IdMap.from_ids(shard.unrated_ids(new["index"]), data.engine)
            new = new.filter(ids.is_in(leads))
        if promoted or new:
            promoted = promoted.select(["index", "popularity", "features"])
            shard.add(BoostStep(promoted, model.make_scorer, value.share, from_model, new or None))

    def reasons(self, asked: Question) -> Iterator[str]:
        if (folder := asked.facts.tables.get(self.key)) and asked.is_in(folder):
            yield "it is promoted, but those slots went to other items"


def promoted_items(data: Dataset, tables: SideTables) -> Table:
    """Returns their `id`. An eligible member promotes its group."""
    ids = tables.of_rules[Boost.key]
    return data.with_lead_ids(tables.passing(ids), "id") if data.groups else ids
