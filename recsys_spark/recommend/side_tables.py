"""The optional tables that a list is made with, and the reading of those that all lists share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.id_maps import IdMap
from recsys_spark.engine import arrow
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.groups import read_friends, read_segments
from recsys_spark.ingest.id_tables import IdTable
from recsys_spark.kernels.lists import Seen
from recsys_spark.recommend.rules.base import ListDays
from recsys_spark.recommend.rules.deny import DENIED
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.runs.served_tables import table_of
from recsys_spark.runs.store import Run
from recsys_spark.tables.id_lists import read_ids

log = logging.getLogger(__name__)

ALLOWED = "extras/allowed"  # the rated items that pass the main list's filters, but for `deny`
BLOCKED = "blocked"  # in place of a rule's key, for the ids that no list of a job may hold


class Condition(NamedTuple):
    """The items that one filter keeps, or else those that it leaves out."""

    rule: str
    ids: DataFrame  # id
    keeps: bool
    on_day: Callable[[ListDays], DataFrame] | None = None  # gives the ids as of an earlier day

    @property
    def is_denial(self) -> bool:
        return self.rule in ("deny", BLOCKED)

    def passing(self, items: DataFrame) -> DataFrame:
        return items.join(self.ids, "id", "left_semi" if self.keeps else "left_anti")


class Stores(NamedTuple):
    stock: Stock
    homes: DataFrame  # user, stores


@dataclass(frozen=True)
class SideTables:
    """Each table is None unless it is configured. The comments give the columns."""

    # All lists share these.
    audience: DataFrame | None = None  # user: those who get a list even without events
    friends: DataFrame | None = None  # user, friend
    segments: DataFrame | None = None  # user, segment
    unrated: DataFrame | None = None  # as the run's table: at least the pairs that training lacks
    blocked_users: DataFrame | None = None  # user

    # The candidates of a list that no model orders.
    name: str = MAIN
    external: DataFrame | None = None  # user, items
    due: DataFrame | None = None  # as `purchases.DUE`
    own_half_life_days: float | None = None  # without `due`, own items go by ratings that fade so

    # The list's rules load these.
    conditions: tuple[Condition, ...] = ()
    stores: Stores | None = None
    content: DataFrame | None = None  # id, categories, keywords
    known_ids: pa.Array = None  # of the items that stock and categories are kept for
    categories: Seen | None = None  # of each of those items, by number
    of_rules: dict[str, DataFrame] = field(default_factory=dict)  # any other table, by its rule
    folders: dict[str, str] = field(default_factory=dict)  # where the run stores them, by rule

    # Only the main list's tables have these.
    carousels: dict[str, "SideTables"] = field(default_factory=dict)
    watched: dict[str, IdTable] = field(default_factory=dict)  # for the gate, by config key

    def of_list(self, name: str) -> "SideTables":
        """A carousel's tables, with the audience that these have."""
        own = self.carousels.get(name)
        return replace(own, audience=self.audience) if own else self

    def limiting_keys(self) -> list[str]:
        """The settings that limit the eligible items, for a message."""
        keys = dict.fromkeys(each.rule for each in self.conditions if each.rule != BLOCKED)
        return [*keys, *["availability"] * bool(self.stores)] or ["the block lists"]

    def eligible(self, items: DataFrame) -> DataFrame:
        """Keeps the rows whose `id` meets every condition."""
        return reduce(lambda rest, condition: condition.passing(rest), self.conditions, items)

    def with_users_of_stores(self) -> "SideTables":
        """Adds everyone who has a store to the audience, since the fallback would ignore it."""
        stores = {id(each.stores): each.stores for each in (self, *self.carousels.values())}
        parts = [each.homes.select("user") for each in stores.values() if each]
        if not parts:
            return self
        parts += [self.audience] if self.audience else []
        return replace(self, audience=reduce(lambda a, b: a.union(b).distinct(), parts))


def mask_of(ids: DataFrame, items: IdMap) -> NDArray[np.bool_]:
    """Returns, by item index, whether the table has the item's `id`."""
    found = arrow.collect(items.table.join(ids.select("id"), "id", "left_semi").select("index"))
    return np.isin(np.arange(items.size), found["index"].to_numpy() if found else [])


def read_shared_tables(run: Run, config: Config, live: Run | None = None) -> SideTables:
    """Reads the side tables that all lists share, and stores a copy of them in the run's folder.

    A fold-in passes the `live` run, whose denied items stay denied.
    """
    spark, settings = run.folder.spark, config.recommend
    (run.folder / "extras").delete()
    lists_unrated = config.any_list_has("lists_unrated")
    # Such lists can hold items that did not pass through this run's filters.
    unfiltered = (
        live or lists_unrated or any(s.lists for s in config.experiment.strategies().values())
    )
    names_users = config.any_list_has("friends", "segments", "audience", "availability")
    blocked = read_block_lists(spark, config) if unfiltered or names_users else {}

    def store(name: str, *parts: DataFrame | None) -> DataFrame | None:
        """Stores the distinct union, so that every task and the exports see the same rows."""
        if not (given := [part for part in parts if part]):
            return None
        table = reduce(DataFrame.union, given).distinct()
        return run.write(
            f"extras/{name}", without_ids(table, ["user", "friend"], blocked.get("user"))
        )

    friends = read_friends(spark, settings.friends) if settings.friends else None
    segments = read_segments(spark, settings.segments) if settings.segments else None
    named = [table.select("user") for table in (friends, segments) if table]
    if settings.audience:
        named.append(read_ids(spark, settings.audience, "recommend.audience", "user"))
    items = store(
        BLOCKED,
        blocked["item"].toDF("id") if unfiltered and "item" in blocked else None,
        live.read(DENIED) if live and live.has(DENIED) else None,
    )
    return SideTables(
        audience=store("audience", *named),
        friends=store("friends", friends),
        segments=store("segments", segments),
        unrated=_pairs_seen(run) if lists_unrated else None,
        blocked_users=blocked.get("user"),
        conditions=(Condition(BLOCKED, items, keeps=False),) if items else (),
    )


def _pairs_seen(run: Run) -> DataFrame:
    """Returns seen (user, item) pairs, including all whose item the model does not know.

    Sampling can drop an item's only rating, so if any user was sampled, rated pairs are included.
    """
    unrated = run.read("unrated")
    sampled = run.manifest.counts.get("users_sampled")
    return unrated.union(run.read("ratings").select(unrated.columns)) if sampled else unrated


def warn_of_unmatched_ids(side_tables: SideTables, users: DataFrame, items: DataFrame) -> None:
    """Warns of each side table that shares no id with the ratings.

    A table whose ids are formatted differently would otherwise silently have no effect.
    """
    tables = {
        "recommend.friends": (side_tables.friends, "friend", users),
        "recommend.segments": (side_tables.segments, "user", users),
        "recommend.boost": (side_tables.of_rules.get("boost"), "id", items),
    }
    for key, (table, column, known) in tables.items():
        ids = table.select(F.col(column).alias("id")) if table else None
        if ids and not ids.isEmpty() and ids.join(known, "id", "left_semi").isEmpty():
            log.warning("No id in %s has a rating. Check that its ids are the source's.", key)


def stored_eligibility(run: Run) -> SideTables:
    """Loads the conditions that say which rated items a run's main list may hold for anyone."""
    stored = ("allow", ALLOWED, True), ("deny", DENIED, False)
    found = (Condition(rule, run.read(at), keeps) for rule, at, keeps in stored if run.has(at))
    return SideTables(conditions=tuple(found))


def listable_items(run: Run) -> DataFrame:
    """Returns the `id` of the rated items, and of any others that are in a list. Ids may repeat."""
    items = run.read("items").select("id")
    has_external = any("external" in each.tables for each in run.manifest.served_lists.values())
    if run.manifest.serving or has_external or run.has("extras/content"):  # or new items
        for name in (MAIN, *run.manifest.carousels):
            items = items.union(run.read(table_of(name)).select(F.explode("items")))
    return items
