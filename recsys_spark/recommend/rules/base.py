"""The interface of a rule. A subclass overrides only the methods that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import pyarrow as pa
from pydantic import Field

from recsys_spark.config.inputs import InputTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Doubles, Ints

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.engine.base import Cache
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.requests import UserColumns
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.manifest import ListFacts
    from recsys_spark.runs.store import Run

BLOCKED = "blocked"  # in place of a rule's key, for the ids that no list of a job may hold
CONTENT = "extras/content"  # the run's copy of the catalogue
ListShare = Annotated[float, Field(gt=0, le=1)]


class ListDays(NamedTuple):
    """The last day of the data that lists are made from, and the day on which they are served."""

    last: date
    served: date

    @classmethod
    def after(cls, last: date) -> ListDays:
        return cls(last, last + timedelta(1))


class Condition(NamedTuple):
    """The items that one filter keeps, or else those that it leaves out."""

    rule: str
    ids: Table  # id
    keeps: bool
    on_day: Callable[[ListDays], Table] | None = None  # gives the ids as of an earlier day

    @property
    def is_denial(self) -> bool:
        return self.rule in ("deny", BLOCKED)

    def passing(self, items: Table) -> Table:
        return items.join(self.ids, "id", "semi" if self.keeps else "anti")


class Question(NamedTuple):
    """Asks a stored run why one of a user's lists lacks an item."""

    run: Run
    facts: ListFacts  # of that list
    user: str
    item: str
    item_index: int | None  # an item without a rating has none
    ratings: int  # how many the item has
    listed: list[str]  # what the list holds

    def is_in(self, folder: str) -> bool:
        """Whether that table of the run has the item's `id`."""
        return bool(self.run.has(folder) and self.run.rows_with(folder, "id", [self.item]))


# Takes a visitor's liked item indices, and the time of each in seconds since 1970.
VisitorColumns = Callable[[Ints, Doubles], dict[str, pa.Array]]


class Rule:
    """One setting of a list, and all that follows from it.

    A rule holds no state. Its methods get the setting's value, and are called only if it is set.
    """

    key: ClassVar[str]  # the setting's name in `recommend`, and in each carousel
    setting: ClassVar[tuple[Any, Any]]  # its type, and its pydantic Field
    adds_up: ClassVar[bool] = False  # whether a carousel's value applies beside the main list's
    may_be_dropped: ClassVar[bool] = True  # whether a carousel can do without the main list's

    def is_set(self, settings: Recommend, config: Config) -> bool:
        return bool(getattr(settings, self.key))

    def check(self, key: str, config: Config) -> None:
        """Raises ValueError if the rest of the config lacks something that the rule needs."""

    def tables(self, key: str, value: Any) -> dict[str, InputTable]:
        """Returns the tables that the rule reads, by their config keys."""
        return {key: value} if isinstance(value, InputTable) else {}

    def check_input(self, key: str, value: Any, spark: SparkSession, config: Config) -> None:
        """Raises a UserError for a fault that shows in the inputs' columns. It reads no rows."""

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        """Reads and stores what the rule needs for one list, and returns `tables` with it."""
        return tables

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        """Returns `tables` with what `load` stored in the run, for `LiveModel`."""
        return tables

    def recorded(self, value: Any) -> Any:
        """Returns what `reasons` finds in `facts.applied`. It must be JSON without secrets."""
        return True

    def reasons(self, asked: Question) -> Iterator[str]:
        """Yields the lines of `explain` that say how the rule keeps the item out, if it does."""
        return iter(())


class Filter(Rule):
    """Decides which items a list may hold. It also applies to items' lists, and in training."""


class ItemCondition(Filter):
    """A filter that is a set of item ids, and so is the same for every user."""

    adds_up = True
    keeps: ClassVar[bool] = True  # whether the ids are those that may be listed, or the others
    reason: ClassVar[str]  # why `explain` finds an item missing

    def ids(self, key: str, value: Any, reader: TableReader, days: ListDays) -> DataFrame:
        """Returns the column `id`, for lists of those `days`."""
        return reader.ids(key, value)

    def is_dated(self, value: Any) -> bool:
        """Whether the ids depend on the day, so that they can be read again for an earlier one."""
        return False

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        for key, value in settings.rule_values(self.key).items():
            # A carousel's value has a name of its own, unless it is the list's only one.
            name = f"own_{self.key}" if self.key in tables.folders else self.key
            on_day = partial(self.ids, key, value, reader)
            folder, ids = reader.stored(tables.name, name, value, partial(on_day, reader.days))
            condition = Condition(
                self.key, ids, self.keeps, reader.as_table(on_day) if self.is_dated(value) else None
            )
            if not self.keeps:
                reader.watch(key, "item", ids, bans=True)
            tables = replace(
                tables,
                conditions=(*tables.conditions, condition),
                folders=tables.folders | {name: folder},
            )
        return tables

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        folders = (tables.folders.get(name) for name in (self.key, f"own_{self.key}"))
        found = (
            Condition(self.key, run.table(at, data.engine), self.keeps) for at in folders if at
        )
        return replace(tables, conditions=(*tables.conditions, *found))

    def reasons(self, asked: Question) -> Iterator[str]:
        folders = (asked.facts.tables.get(name) for name in (self.key, f"own_{self.key}"))
        if any(asked.is_in(folder) != self.keeps for folder in folders if folder):
            yield self.reason


class Reordering(Rule):
    """Changes ranked lists. It needs all items in one shard, and never lists a forbidden one."""

    adds_unseen_items: ClassVar[bool] = False  # such a rule does not fit `only_seen`
    lists_unrated: ClassVar[bool] = False  # whether it may add catalogue items without a rating
    counted_source: ClassVar[str | None] = None  # the run counts the entries of this source

    def applies_to(self, config: Config) -> bool:
        """Whether the job has the input that the rule acts on."""
        return True

    def add_to_shard(self, value: Any, parts: ShardParts) -> None:
        """Gives `parts.shard` the step that applies the rule in each task."""
        raise NotImplementedError

    def add_columns(self, settings: Recommend, tables: SideTables, users: UserColumns) -> None:
        """Joins what that step reads about each user to their rows."""

    def visitor_columns(self, value: Any, parts: ShardParts) -> VisitorColumns | None:
        """Returns what gives those columns in `LiveModel`. Without it, they are null there."""
        return None

    def repair(
        self, run: Run, facts: ListFacts, listable: Table, cache: Cache
    ) -> Callable[[pa.RecordBatch], pa.RecordBatch] | None:
        """Returns what makes the rule hold again in stored lists that have lost some items.

        `listable` has the `id` of every item that the lists may hold.
        """
        return None


def require(is_there: object, key: str, what: str) -> None:
    if not is_there:
        raise ValueError(f"{key} needs {what}")
