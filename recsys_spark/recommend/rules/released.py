"""`catalogue.released`: keeps an item out of every list until the day of its release."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from recsys_spark.dataset.content import RELEASED
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import day_number
from recsys_spark.engine.base import Table
from recsys_spark.recommend.rules.base import Condition, Filter, ListDays, Question

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.store import Run


class Released(Filter):
    """The catalogue turns it on, so no list has a setting for it and none can drop it."""

    key = "released"

    def is_set(self, settings: Recommend, config: Config) -> bool:
        return bool(config.catalogue and config.catalogue.released)

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        content = _releases(reader)
        folder, ids = reader.once(
            tables.name,
            self.key,
            None,
            lambda at: reader.run.save(at, _later(content, reader.days)),
        )
        conditions = *tables.conditions, Condition(self.key, ids, False, partial(_later, content))
        return replace(tables, conditions=conditions, folders=tables.folders | {self.key: folder})

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        if not (folder := tables.folders.get(self.key)):
            return tables
        condition = Condition(self.key, run.table(folder, data.engine), False)
        return replace(tables, conditions=(*tables.conditions, condition))

    def reasons(self, asked: Question) -> Iterator[str]:
        if (folder := asked.facts.tables.get(self.key)) and asked.is_in(folder):
            yield "it has not been released yet"


def _releases(reader: TableReader) -> Table:
    """Returns `id` and RELEASED. The content of a group's member has only the group's release."""
    from recsys_spark.engine.spark.engine import from_frame
    from recsys_spark.ingest.catalogue import read_releases

    config, data, members = reader.config, reader.data, reader.data.group_table
    assert config.catalogue
    if not reader.is_for_training:
        if not config.catalogue.group:
            return reader.content
        return from_frame(read_releases(reader.spark, config.catalogue, config.source.timezone))
    assert data.catalogue
    own = data.catalogue.select("id", RELEASED)
    return own.join(members, "id", "anti").union(members.select(*own.columns)) if members else own


def _later(content: Table, days: ListDays) -> Table:
    return content.where(RELEASED, day_number(days.served) + 1).select("id")
