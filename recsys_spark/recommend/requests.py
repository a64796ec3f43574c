"""What is asked of each list, and the columns that the users' rows need for it."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Protocol

import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.event_tables import seen_pairs
from recsys_spark.dataset.histories import TIMES
from recsys_spark.dataset.shown import SHOWN, with_shown
from recsys_spark.engine.base import Cache, Table
from recsys_spark.models.base import Model
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend import given
from recsys_spark.recommend.given import Given
from recsys_spark.recommend.groups.progress import to_continue
from recsys_spark.recommend.item_shard import ListColumns, ListOptions, list_column
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.users import users_to_serve


class Reranker(Protocol):
    """What a two-stage model adds to its main model."""

    @property
    def ranks_new_items(self) -> bool:
        """Whether it has learned where items without a rating belong."""

    def second_stage(
        self, data: Dataset, eligible: pa.Array, name: str, cache: Cache
    ) -> SecondStage:
        """Shares its sources' `eligible` item indices with the tasks, for the list `name`."""

    def folding_in(self, data: Dataset) -> "Reranker":
        """Returns the same for histories that are not among those of `data`."""


class Recommender(NamedTuple):
    """A dataset, a model of it, and the ranker of each list that has one, by the list's name."""

    data: Dataset
    model: Model
    rankers: Mapping[str, Reranker] = {}


class ListRequest(NamedTuple):
    settings: Recommend
    side_tables: SideTables
    leave_out: tuple[str, ...] = ()  # the names of earlier lists


class UserColumns:
    """Builds the table of the users who get lists. What several lists read is joined once."""

    def __init__(
        self, data: Dataset, model: Model, side_tables: SideTables, stored: Mapping[str, Table]
    ) -> None:
        self.data, self._is_personal = data, spec_class(model.summary).is_personal
        self._users = users_to_serve(data, model, side_tables)
        self._joined: dict[object, str] = {}
        self._reads_ratings = False
        for name, lists in stored.items():
            shown = lists.select("user", **{list_column(name): "items"})
            self._users = self._users.join(shown, "user", "left")

    def table(self) -> Table:
        return self._users if self._reads_ratings else self._users.drop("ratings", *TIMES)

    def options_for(self, request: ListRequest, second: SecondStage | None) -> ListOptions:
        """Also adds the columns that this list's ranker and rules read."""
        settings, tables, leave_out = request
        seen_by = 0 if settings.only_seen else self.data.seen_by(settings.exclude_seen)
        if second:
            self.add_shown()
            self.keep_ratings()
            self._users = second.with_embeddings(self._users)
        if tables.new_items:
            self.keep_ratings()
        for rule in settings.reorderings():
            rule.add_columns(settings, tables, self)
        seen = None
        if tables.unrated and tables.lists_unrated(settings):
            seen = self._column(("seen", seen_by), self._seen_unrated(tables.unrated, seen_by))
        stores = self._column(id(tables.stores), tables.stores.homes) if tables.stores else None
        own = self._given(settings, tables)
        fill = not settings.only_seen and (settings.fill or not (own or self._is_personal))
        columns = ListColumns(stores, seen, tuple(map(list_column, leave_out)))
        return ListOptions(
            settings.k, seen_by, fill, second.rerank if second else None, own, columns
        )

    def add(self, name: str, by_user: Table) -> None:
        """Joins the second column of `by_user` under that name, unless another list has."""
        if name not in self._users.columns:
            column = by_user.select("user", **{name: by_user.columns[1]})
            self._users = self._users.join(column, "user", "left")

    def add_shown(self) -> None:
        if SHOWN not in self._users.columns:
            self._users = with_shown(self._users, self.data.items.table, self.data.shown)

    def keep_ratings(self) -> None:
        self._reads_ratings = True

    def _seen_unrated(self, pairs: Table, seen_by: int) -> Table:
        """An item whose few ratings were filtered out has been seen, and yet has no index."""
        seen = seen_pairs(pairs, seen_by).select("user", id="item")
        seen = seen.join(self.data.items.table, "id", "anti")
        return seen.group_by("user", "ids")

    def _given(self, settings: Recommend, tables: SideTables) -> Given | None:
        if tables.external:
            column = self._column(id(tables.external), tables.external)
            return Given(partial(given.external, column), ListSource.OUTSIDE)
        if not settings.only_seen:
            return None
        if settings.continue_watching and not tables.is_baseline:
            return Given(to_continue, ListSource.CONTINUE_WATCHING)
        if tables.due:
            column = self._column(id(tables.due), tables.due)
            return Given(partial(given.due, column), ListSource.AGAIN)
        self.keep_ratings()
        by_ratings = partial(given.rated, self.data.neutral, tables.own_half_life_days)
        return Given(by_ratings, ListSource.AGAIN)

    def _column(self, key: object, by_user: Table) -> str:
        """As `add`, under a name that belongs to `key`, which it returns."""
        name = self._joined.setdefault(key, f"joined_{len(self._joined)}")
        self.add(name, by_user)
        return name
