"""Reads the optional tables that affect lists, such as allow lists, friends and item content."""

import logging
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.inputs import IdList
from recsys_spark.config.schema import Config
from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.errors import ConfigError
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.ingest.groups import read_friends, read_segments
from recsys_spark.io.tables.id_lists import read_ids
from recsys_spark.kernels.lists import Seen
from recsys_spark.recommend.availability import Stores
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow

log = logging.getLogger(__name__)

_MOST_TOUCHED = 3


@dataclass(frozen=True)
class SideTables:
    """Each table is None unless it is configured. The comments give the columns."""

    allowed: DataFrame | None = None  # id
    denied: DataFrame | None = None  # id
    audience: DataFrame | None = None  # user: unblocked users of the audience, friends or segments
    friends: DataFrame | None = None  # user, friend
    segments: DataFrame | None = None  # user, segment
    content: DataFrame | None = None  # id, categories, keywords
    touched: DataFrame | None = None  # user, touched: the categories of their recent interest
    unrated: DataFrame | None = None  # as the run's table: at least the pairs that training lacks
    blocked_users: DataFrame | None = None  # user

    # `list_tables` adds what belongs to one list. `allowed` has the ids that are in all `only_if`.
    only_if: dict[str, DataFrame] = field(default_factory=dict)  # by rule: id
    promoted: DataFrame | None = None  # id
    external: DataFrame | None = None  # user, items
    due: DataFrame | None = None  # as `purchases.DUE`
    own_half_life_days: float | None = None  # without `due`, own items go by ratings that fade so
    stores: Stores | None = None
    known_ids: pa.Array = None  # of the items that stock and categories are kept for
    categories: Seen | None = None  # of each of those items, by number
    folders: dict[str, str] = field(default_factory=dict)  # where the run stores them, by rule
    carousels: dict[str, "SideTables"] = field(default_factory=dict)

    def of_list(self, name: str) -> "SideTables":
        """A carousel's tables, with the audience that these have."""
        own = self.carousels.get(name)
        return replace(own, audience=self.audience) if own else self

    def limiting_keys(self) -> list[str]:
        """The settings that limit the eligible items, for a message."""
        return [*self.only_if, *["availability"] * bool(self.stores), *["deny"] * bool(self.denied)]

    def eligible(self, items: DataFrame) -> DataFrame:
        """Filters a table with an `id` column by the allow list and the deny list."""
        if self.allowed:
            items = items.join(self.allowed, "id", "left_semi")
        return items.join(self.denied, "id", "left_anti") if self.denied else items


def mask_of(ids: DataFrame, items: IdMap) -> NDArray[np.bool_]:
    """Returns, by item index, whether the table has the item's `id`."""
    found = arrow.collect(items.table.join(ids.select("id"), "id", "left_semi").select("index"))
    return np.isin(np.arange(items.size), found["index"].to_numpy() if found else [])


def read_side_tables(run: Run, config: Config, unfiltered: bool = False) -> SideTables:
    """Reads the side tables that all lists share, and stores a copy of them in the run's folder.

    `unfiltered` means that lists can hold items that did not pass through this run's filters, so
    blocked items are added to the deny list.
    """
    spark, settings, tables = run.folder.spark, config.recommend, _Tables(run, config)
    external = any(strategy.lists for strategy in config.experiment.strategies().values())
    lists_new = config.lists_new_items or config.any_list_has("external")
    unfiltered = unfiltered or external or lists_new
    names_users = config.any_list_has("friends", "segments", "audience", "availability")
    blocked = read_block_lists(spark, config) if unfiltered or names_users else {}

    friends = read_friends(spark, settings.friends) if settings.friends else None
    segments = read_segments(spark, settings.segments) if settings.segments else None
    named = [table.select("user") for table in (friends, segments) if table]
    users = blocked.get("user")
    audience = tables.store("audience", tables.ids("recommend.audience", "user"), *named, but=users)
    friends = tables.store("friends", friends, but=users)
    segments = tables.store("segments", segments, but=users)
    content = None
    if config.catalogue and (
        config.any_list_has("fresh", "max_per_category") or config.lists_new_items
    ):
        content = run.write("extras/content", read_content(spark, config.catalogue))
    hours = next((each.fresh.hours for each in config.served_lists().values() if each.fresh), 0)
    blocked_items = blocked["item"].toDF("id") if unfiltered and "item" in blocked else None
    return SideTables(
        denied=tables.store("denied", tables.ids("recommend.deny", "id"), blocked_items),
        audience=audience,
        friends=friends,
        segments=segments,
        content=content,
        touched=_touched(run, content, hours) if content and hours else None,
        blocked_users=users,
        unrated=_pairs_seen(run) if lists_new else None,
    )


def _pairs_seen(run: Run) -> DataFrame:
    """Returns seen (user, item) pairs, including all whose item the model does not know.

    Sampling can drop an item's only rating, so if any user was sampled, rated pairs are included.
    """
    unrated = run.read("unrated")
    sampled = run.manifest.counts.get("users_sampled")
    return unrated.union(run.read("ratings").select(unrated.columns)) if sampled else unrated


class _Tables:
    """Stores side tables under `extras/`, so that every task and the exports see the same rows."""

    def __init__(self, run: Run, config: Config) -> None:
        self._run, self._lists = run, config.side_inputs()
        (run.folder / "extras").delete()

    def ids(self, key: str, name: str) -> DataFrame | None:
        ids = self._lists.get(key)
        return read_ids(self._run.folder.spark, ids, key, name) if isinstance(ids, IdList) else None

    def store(
        self, name: str, *parts: DataFrame | None, but: DataFrame | None = None
    ) -> DataFrame | None:
        """Stores and returns the distinct union of `parts`, or returns None if all are None.

        Rows that name a user in `but` are left out.
        """
        if not (given := [part for part in parts if part]):
            return None
        table = reduce(DataFrame.union, given).distinct()
        return self._run.write(f"extras/{name}", without_ids(table, ["user", "friend"], but))


def warn_of_unmatched_ids(
    side_tables: SideTables, config: Config, users: DataFrame, items: DataFrame
) -> None:
    """Warns of each side table that shares no id with the ratings.

    A table whose ids are formatted differently would otherwise silently have no effect.
    """
    tables = {
        "recommend.deny": (config.recommend.deny and side_tables.denied, "id", items),
        "recommend.friends": (side_tables.friends, "friend", users),
        "recommend.segments": (side_tables.segments, "user", users),
        "recommend.boost": (side_tables.promoted, "id", items),
        "catalogue": (side_tables.content, "id", items),
    }
    for key, (table, column, known) in tables.items():
        ids = table.select(F.col(column).alias("id")) if isinstance(table, DataFrame) else None
        if ids and not ids.isEmpty() and ids.join(known, "id", "left_semi").isEmpty():
            log.warning("No id in %s has a rating. Check that its ids are the source's.", key)


def stored_eligibility(run: Run) -> SideTables:
    """Loads only the allow list and the deny list that a run stored."""
    names = ("extras/allowed", "extras/denied")
    allowed, denied = (run.read(name) if run.has(name) else None for name in names)
    return SideTables(allowed, denied)


def _touched(run: Run, content: DataFrame, hours: float) -> DataFrame:
    """Returns the categories in which each user recently liked the most items.

    Recent means within `hours` of the latest rating of any user. Columns: user, touched.
    """
    ratings = run.read("ratings")
    if "time" not in ratings.columns:
        raise ConfigError(f"Run {run.id} has no times for recommend.fresh. Run it from ingest.")
    seconds = F.col("time").cast("double")
    since = ratings.agg(F.max(seconds)).collect()[0][0] - 3600 * hours
    recent = ratings.where((seconds > since) & (F.col("rating") > run.manifest.neutral_rating))
    categories = content.select(F.col("id").alias("item"), F.explode("categories").alias("name"))
    counts = recent.join(categories, "item", "inner").groupBy("user", "name")
    ranked = counts.agg((-F.count("*")).alias("fewer"), (-F.max(seconds)).alias("older"))
    best = F.sort_array(F.collect_list(F.struct("fewer", "older", "name")))["name"]
    return ranked.groupBy("user").agg(F.slice(best, 1, _MOST_TOUCHED).alias("touched"))
