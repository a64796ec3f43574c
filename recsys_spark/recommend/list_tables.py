"""Reads what each list is made from and what its rules need, and stores a copy in the run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.config.inputs import IdList
from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import to_date
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.ingest.external_lists import read_lists
from recsys_spark.ingest.id_tables import IdTable, Side
from recsys_spark.recommend.decoding import listed_ids
from recsys_spark.recommend.due import store_due
from recsys_spark.recommend.new_item_tables import (
    eligible_ids,
    fills_with_new,
    inserts_new,
    read_item_content,
    with_new_items,
)
from recsys_spark.recommend.rules.base import ListDays, Rule
from recsys_spark.recommend.rules.deny import DENIED
from recsys_spark.recommend.rules.min_item_ratings import fewest_ratings
from recsys_spark.recommend.rules.registry import FILTERS, REORDERINGS
from recsys_spark.recommend.side_tables import ALLOWED, SideTables
from recsys_spark.runs.datasets import stored_members
from recsys_spark.runs.store import Run
from recsys_spark.tables.id_lists import read_ids

T = TypeVar("T")

LONGEST_EXTERNAL = 1000  # or K: rules choose from so many of a user's entries
_MOST_UNRATED = 2_000_000  # ids on the driver


@dataclass
class TableReader:
    """What a rule's `load` reads its tables with. One that several lists have is read only once."""

    run: Run
    data: Dataset
    config: Config
    days: ListDays
    blocked_users: DataFrame | None
    folder: str = "extras"  # of the run, in which the tables' copies are stored
    is_for_training: bool = False
    live: Run | None = None  # in a fold-in, which no gate judges, the run that it builds on

    def __post_init__(self) -> None:
        self.spark = self.run.folder.spark
        self.watched: dict[str, IdTable] = {}
        self._read: dict[tuple[str, str], tuple[str, Any]] = {}
        self._lists: dict[str, SideTables] = {}
        self._settings: dict[str, Recommend] = {}

    def with_rules(
        self, lists: dict[str, SideTables], settings: dict[str, Recommend], rules: Iterable[Rule]
    ) -> dict[str, SideTables]:
        """Loads one rule after another for all lists, so each can build on the earlier ones."""
        self._lists, self._settings = dict(lists), settings
        for rule in rules:
            for name, tables in self._lists.items():
                if rule.is_set(settings[name], self.config):
                    self._lists[name] = rule.load(settings[name], tables, self)
        return self._lists

    def ids(self, key: str, table: IdList) -> DataFrame:
        return read_ids(self.spark, table, key, "id")

    def once(self, name: str, what: str, value: object, read: Callable[[str], T]) -> tuple[str, T]:
        """Returns a folder and `read(folder)`, which the first list with that value decides."""
        if (what, repr(value)) not in self._read:
            folder = f"{self.folder}/rules/{name}/{what}"
            self._read[what, repr(value)] = folder, read(folder)
        return self._read[what, repr(value)]

    def stored(
        self, name: str, what: str, value: object, read: Callable[[], DataFrame]
    ) -> tuple[str, Table]:
        """As `once`, for a table that is stored in that folder."""
        return self.once(name, what, value, lambda folder: self.store(folder, read()))

    def store(self, folder: str, table: DataFrame) -> Table:
        return self.run.save(folder, from_frame(without_ids(table, ["user"], self.blocked_users)))

    def as_table(self, read: Callable[[ListDays], DataFrame]) -> Callable[[ListDays], Table]:
        return lambda days: from_frame(read(days))

    def watch(self, key: str, side: Side, ids: Table, bans: bool) -> None:
        """Has the gate judge a table whose faults would let forbidden items through."""
        self.watched[key] = IdTable(side, to_frame(ids).toDF("id"), bans)

    @cached_property
    def content(self) -> Table:
        """The catalogue, as `read_content` gives it."""
        assert self.config.catalogue
        members = stored_members(self.live or self.run)
        zone = self.config.source.timezone
        content = read_content(self.spark, self.config.catalogue, zone, members)
        return self.store(f"{self.folder}/content", content)

    def lists_with_new_items(self) -> dict[str, SideTables]:
        """Returns the lists' tables, with `new_items` for those that may hold some."""
        lists, ids = dict(self._lists), self._new_ids
        if not (ids and (content := read_item_content(self.content, self.data, ids))):
            return lists
        for name, own in ids.items():
            fewest = fewest_ratings(
                self._settings[name].min_item_ratings, self.config.model.feedback
            )
            lists[name] = with_new_items(lists[name], content, own, fewest, self._fills[name])
        return lists

    @cached_property
    def _fills(self) -> dict[str, bool]:
        return {
            name: fills_with_new(self.config, self._settings[name], tables, self.data)
            for name, tables in self._lists.items()
        }

    @cached_property
    def _new_ids(self) -> dict[str, pa.Array]:
        """By list. It needs the lists' conditions, so those are loaded first."""
        wanting = {
            name: tables
            for name, tables in self._lists.items()
            if self._fills[name] or inserts_new(self.config, self._settings[name], name)
        }
        return eligible_ids(self.content, self.data, wanting) if wanting else {}

    @cached_property
    def known_ids(self) -> pa.Array:
        """The rated items by index, and then every other item that some list may hold."""
        ids = self.data.all_ids if self.is_for_training else self._rated_and_unrated_ids()
        groups = self.data.groups
        return pc.unique(pa.concat_arrays([ids, groups.ids])) if groups else ids

    def _rated_and_unrated_ids(self) -> pa.Array:
        if not self._unrated:
            return self.data.items.ids
        found = self._unrated.collect(_MOST_UNRATED + 1)
        if len(found) > _MOST_UNRATED:
            raise ConfigError(
                f"The lists could hold over {_MOST_UNRATED:,} items without a rating, which is too "
                "many for availability and max_per_category. Narrow them with recommend.where."
            )
        return pa.concat_arrays([self.data.items.ids, found["id"].sort()])

    @cached_property
    def _unrated(self) -> Table | None:
        new = (ids for ids in (*self._new_ids.values(), self.data.new_ids) if len(ids))
        parts: list[Table] = [self.run.spark_engine.table(pa.table({"id": ids})) for ids in new]
        for name, tables in self._lists.items():
            if tables.external:
                parts.append(listed_ids(tables.external))
            if self.config.catalogue and self._settings[name].explore:
                parts.append(tables.eligible(self.content.select("id")))
        if not parts:
            return None
        ids = reduce(lambda a, b: a.union(b), parts).distinct()
        return ids.join(self.data.items.table, "id", "anti")


def read_list_tables(reader: TableReader, shared: SideTables) -> SideTables:
    """Returns the main list's tables, with those of each carousel in `carousels`."""
    settings = reader.config.served_lists()
    lists = {
        name: _with_candidates(replace(shared, name=name), each, reader)
        for name, each in settings.items()
    }
    reader.with_rules(lists, settings, [*FILTERS, *REORDERINGS])
    lists = reader.lists_with_new_items()
    main = lists.pop(MAIN)
    _store_eligibility(reader, main)
    return replace(main, carousels=lists, watched=reader.watched)


def read_filters(
    run: Run, data: Dataset, config: Config, settings: Recommend, folder: str
) -> SideTables:
    """Returns one list's filters, for the ranker's training."""
    blocked = read_block_lists(run.folder.spark, config) if settings.availability else {}
    days = ListDays.after(to_date(data.last_day))
    reader = TableReader(run, data, config, days, blocked.get("user"), folder, is_for_training=True)
    return reader.with_rules({MAIN: SideTables(groups=data.groups)}, {MAIN: settings}, FILTERS)[
        MAIN
    ]


def _with_candidates(tables: SideTables, settings: Recommend, reader: TableReader) -> SideTables:
    """Adds the candidates of a list that no model orders."""
    if settings.external:
        read = partial(_external, tables.name, settings, reader)
        folder, lists = reader.stored(tables.name, "external", settings.external, read)
        return replace(tables, external=lists, folders={"external": folder})
    if settings.only_seen and reader.config.source.dated and not settings.continue_watching:
        mask = reader.data.purchases(settings.exclude_seen)
        folder, due = reader.once(
            tables.name,
            "due",
            mask,
            lambda at: store_due(reader.run, at, reader.data, reader.config, mask),
        )
        return replace(tables, due=due, folders={"due": folder})
    return tables


def _external(name: str, settings: Recommend, reader: TableReader) -> DataFrame:
    assert settings.external
    key = settings.config_key("external")
    lists = read_lists(reader.spark, settings.external, key, max(settings.k, LONGEST_EXTERNAL))
    if name == MAIN and lists.join(reader.run.read("histories"), "user", "left_semi").isEmpty():
        raise InputError(f"{key} has a list for no user. Check that its ids are the source's.")
    return lists.select("user", "items")


def _store_eligibility(reader: TableReader, main: SideTables) -> None:
    """Stores what the main list may hold for anyone, as `stored_eligibility` reads it."""
    run, items = reader.run, reader.data.items
    denied = [each.ids for each in main.conditions if each.is_denial]
    if denied:
        run.save(DENIED, reduce(lambda a, b: a.union(b), denied).distinct())
    others = replace(main, conditions=tuple(c for c in main.conditions if not c.is_denial))
    if others.conditions or main.stores or main.groups:
        is_allowed = (main if main.groups else others).is_open_to_newcomers(items)
        run.write(ALLOWED, pa.table({"id": items.ids.filter(is_allowed)}))
