"""The optional tables that a list is made with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.dataset import IdMap
from recsys_spark.dataset.groups import Groups
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.new_items import NewItems
from recsys_spark.recommend.rules.base import BLOCKED, Condition
from recsys_spark.recommend.rules.deny import DENIED
from recsys_spark.recommend.rules.stock import Stores
from recsys_spark.runs.store import Run

if TYPE_CHECKING:
    from recsys_spark.ingest.id_tables import IdTable

ALLOWED = "extras/allowed"  # the rated items that pass the main list's filters, but for `deny`


@dataclass(frozen=True)
class SideTables:
    """Each table is None unless it is configured. The comments give the columns."""

    # All lists share these.
    audience: Table | None = None  # user: those who get a list even without events
    friends: Table | None = None  # user, friend
    segments: Table | None = None  # user, segment
    unrated: Table | None = None  # as the run's table: at least the pairs that training lacks
    blocked_users: Table | None = None  # user
    groups: Groups | None = None  # conditions and stock are about their members

    # The candidates of a list that no model orders.
    name: str = MAIN
    external: Table | None = None  # user, items
    due: Table | None = None  # as `purchases.DUE`
    own_half_life_days: float | None = None  # without `due`, own items go by ratings that decay so
    is_baseline: bool = False  # `continue_watching` then goes by those too

    # The list's rules load these.
    conditions: tuple[Condition, ...] = ()
    stores: Stores | None = None
    content: Table | None = None  # as `read_content` gives it
    new_items: NewItems | None = None  # if the list may hold catalogue items without a rating
    known_ids: pa.Array = None  # of the items that stock and categories are kept for
    categories: Ragged | None = None  # of each of those items, by number
    of_rules: dict[str, Table] = field(default_factory=dict)  # any other table, by its rule
    folders: dict[str, str] = field(default_factory=dict)  # where the run stores them, by rule

    # Only the main list's tables have these.
    carousels: dict[str, SideTables] = field(default_factory=dict)
    watched: dict[str, IdTable] = field(default_factory=dict)  # for the gate, by config key

    def for_list(self, name: str) -> SideTables:
        """A carousel's tables, with the audience that these have."""
        own = self.carousels.get(name)
        return replace(own, audience=self.audience) if own else self

    def lists_unrated(self, settings: Recommend) -> bool:
        """Whether the list may hold any items that have no rating."""
        return settings.lists_unrated or bool(self.new_items)

    def limiting_keys(self) -> list[str]:
        """The settings that limit the eligible items, for a message."""
        keys = dict.fromkeys(each.rule for each in self.conditions if each.rule != BLOCKED)
        return [*keys, *["availability"] * bool(self.stores)] or ["the block lists"]

    def passing(self, items: Table) -> Table:
        """Keeps the rows whose `id` meets every condition."""
        return reduce(lambda rest, condition: condition.passing(rest), self.conditions, items)

    def eligible(self, items: Table) -> Table:
        """As `passing`, but a group stays if any member passes, and only as the row of its lead."""
        if not self.groups:
            return self.passing(items)
        leads = self.groups.leads.filter(self.groups.have_any(self.eligible_members))
        members, leads = (InProcess().table(pa.table({"id": k})) for k in (self.groups.ids, leads))
        others = self.passing(items.join(members, "id", "anti"))
        return others.union(items.join(leads, "id", "semi"))

    def is_eligible(self, items: IdMap) -> NDArray[np.bool_]:
        """Returns, by index, whether each item meets every condition, or any of its group does."""
        if not self.groups:
            return self._passes(items)
        return self._by_group(items, self.groups.have_any(self.eligible_members))

    def is_open_to_newcomers(self, items: IdMap) -> NDArray[np.bool_]:
        """Returns, by index, whether some store could list each rated item for an unknown user."""
        in_stock = self.stores.stock.anywhere(items.size) if self.stores else True
        if not self.groups:
            return self._passes(items) & in_stock
        is_open = self._by_group(items, self.groups.open_to_newcomers(self.stocked_members))
        return is_open & (in_stock | (self.groups.numbers(items.ids) >= 0))

    @cached_property
    def eligible_members(self) -> NDArray[np.bool_]:
        assert self.groups
        return self._passes(IdMap.from_ids(self.groups.ids, InProcess()))

    @property
    def stocked_members(self) -> NDArray[np.bool_]:
        """Whether each member is eligible, and in some store."""
        if not self.stores:
            return self.eligible_members
        anywhere = self.stores.stock.anywhere(len(self.known_ids) + 1)
        return self.eligible_members & anywhere[self.member_keys]

    @property
    def member_keys(self) -> Ints:
        """Each member's position in `known_ids`, or one beyond them."""
        assert self.groups
        return (
            pc.index_in(self.groups.ids, self.known_ids).fill_null(len(self.known_ids)).to_numpy()
        )

    def _by_group(self, items: IdMap, of_groups: NDArray[np.bool_]) -> NDArray[np.bool_]:
        assert self.groups
        numbers = self.groups.numbers(items.ids)
        return np.where(numbers < 0, self._passes(items), of_groups[numbers])

    def _passes(self, items: IdMap) -> NDArray[np.bool_]:
        passes = (items.is_in(each.ids) == each.keeps for each in self.conditions)
        return np.logical_and.reduce([np.ones(items.size, bool), *passes])

    def with_users_of_stores(self) -> SideTables:
        """Adds everyone who has a store to the audience, since the fallback would ignore it."""
        stores = {id(each.stores): each.stores for each in (self, *self.carousels.values())}
        parts = [each.homes.select("user") for each in stores.values() if each]
        if not parts:
            return self
        parts += [self.audience] if self.audience else []
        return replace(self, audience=reduce(lambda a, b: a.union(b).distinct(), parts))


def stored_eligibility(run: Run, engine: Engine) -> SideTables:
    """Loads the conditions that say which rated items a run's main list may hold for anyone."""
    stored = ("allow", ALLOWED, True), ("deny", DENIED, False)
    found = (
        Condition(rule, run.table(at, engine), keeps) for rule, at, keeps in stored if run.has(at)
    )
    return SideTables(conditions=tuple(found))
