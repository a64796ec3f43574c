"""What is asked of each list, and the columns that the users' rows need for it."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame

from recsys_spark.config.recommend import Recommend
from recsys_spark.encoding.stage import Encoded
from recsys_spark.impressions.exposure import with_shown
from recsys_spark.models.base import Model
from recsys_spark.models.registry import kind_of
from recsys_spark.recommend import explore_pool, given, new_items
from recsys_spark.recommend.given import Given
from recsys_spark.recommend.item_shard import Columns, ListOptions, column_of
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.users import users_to_serve


class ListRequest(NamedTuple):
    settings: Recommend
    side_tables: SideTables
    second: SecondStage | None = None
    leave_out: tuple[str, ...] = ()  # the names of earlier lists

    def for_model(self, model: Model) -> "ListRequest":
        """New items need factors, which a compared model may lack."""
        if kind_of(model.summary).has_factors:
            return self
        return self._replace(settings=self.settings.model_copy(update={"new_items_share": None}))


class UserColumns:
    """Builds the table of the users who get lists. What several lists read is joined once."""

    def __init__(
        self, data: Encoded, model: Model, side_tables: SideTables, stored: Mapping[str, DataFrame]
    ) -> None:
        self._data, self._is_personal = data, kind_of(model.summary).is_personal
        self._users = users_to_serve(data, model, side_tables)
        self._joined: dict[object, str] = {}
        self._reads_ratings = False
        for name, lists in stored.items():
            shown = lists.select("user", "items").toDF("user", column_of(name))
            self._users = self._users.join(shown, "user", "left")

    def table(self) -> DataFrame:
        return self._users if self._reads_ratings else self._users.drop("ratings", "days")

    def options_for(self, request: ListRequest) -> ListOptions:
        """Also adds the columns that this list's ranker and rules read."""
        settings, tables, second, leave_out = request
        seen_by = 0 if settings.only_seen else self._data.seen_by(settings.exclude_seen)
        if (second or settings.sink_after) and self._is_first("shown"):
            self._users = with_shown(self._users, self._data, self._data.shown)
        if second:
            self._users = second.with_embeddings(self._users)
        if settings.explore and self._is_first("categories"):
            self._users = explore_pool.with_categories(self._users, self._data, tables)
        self._reads_ratings |= bool(second or settings.explore)
        seen = None
        if tables.unrated and settings.lists_unrated:
            seen = self._column(
                ("seen", seen_by), new_items.seen_by_user(self._data, tables, seen_by)
            )
        stores = self._column(id(tables.stores), tables.stores.homes) if tables.stores else None
        own = self._given(settings, tables)
        fill = not settings.only_seen and (settings.fill or not (own or self._is_personal))
        columns = Columns(stores, seen, tuple(map(column_of, leave_out)))
        return ListOptions(
            settings.k, seen_by, fill, second.rerank if second else None, own, columns
        )

    def _given(self, settings: Recommend, tables: SideTables) -> Given | None:
        if tables.external:
            column = self._column(id(tables.external), tables.external)
            return Given(partial(given.external, column), ListSource.OUTSIDE)
        if not settings.only_seen:
            return None
        if tables.due:
            column = self._column(id(tables.due), tables.due)
            return Given(partial(given.due, column), ListSource.AGAIN)
        self._reads_ratings = True
        by_ratings = partial(given.rated, self._data.neutral, tables.own_half_life_days)
        return Given(by_ratings, ListSource.AGAIN)

    def _column(self, key: object, by_user: DataFrame) -> str:
        """Joins the second column of `by_user`, unless that has been done, and returns its name."""
        if self._is_first(key):
            self._users = self._users.join(by_user.toDF("user", self._joined[key]), "user", "left")
        return self._joined[key]

    def _is_first(self, key: object) -> bool:
        is_first = key not in self._joined
        self._joined.setdefault(key, f"joined_{len(self._joined)}")
        return is_first
