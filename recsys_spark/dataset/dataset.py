"""`Dataset`: the encoded ratings that every model is fitted to."""

from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from recsys_spark.dataset.activity import HALF_LIVES, Activity
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.content import RELEASED, ItemContent
from recsys_spark.dataset.groups import Groups, with_lead_ids
from recsys_spark.dataset.histories import (
    EVERY_EVENT,
    behaviour_mask,
    end_of_day,
    rated_users,
    unpack,
)
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.bounds import Bounds


class Shape(NamedTuple):
    """The counts from which block sizes and default hyperparameters are chosen."""

    users: int
    items: int
    ratings: int
    mean_strength: float  # the mean absolute rating


@dataclass(frozen=True)
class IdMap:
    """The mapping between text ids and dense indices, which are in the order of the ids' bytes."""

    table: Table  # columns: index, id
    size: int

    @cached_property
    def ids(self) -> pa.Array:
        """Every id in index order, on the driver. Use it for items only."""
        return self.table.collect().sort_by("index")["id"]

    @classmethod
    def from_ids(cls, ids: pa.Array, engine: Engine) -> "IdMap":
        rows = pa.table({"index": np.arange(len(ids), dtype=np.int32), "id": ids})
        return cls(engine.table(rows), len(ids))

    def is_in(self, other: Table) -> NDArray[np.bool_]:
        """Returns, by index, whether the table's column `id` has that id."""
        if other.fits_the_driver():
            return arrow.to_numpy(pc.is_in(self.ids, other.select("id").collect()["id"]))
        found = self.table.join(other.select("id"), "id", "semi").select("index").collect()
        return np.isin(np.arange(self.size), found["index"].to_numpy())


class Bounded(NamedTuple):
    """The bounds on influence that encoding chose, and counts of their effect."""

    bounds: Bounds
    capped_ratings: int
    sampled_users: int
    kept_ratings: int


@dataclass(frozen=True)
class Dataset:
    """The encoded ratings: id maps, user histories and item statistics.

    `histories` has a row for each user who is to get a list. Columns:
        user, index: the id and the index, which is null for a user without ratings
        items, ratings: the rated items and their ratings, packed as `histories.py` describes
        also_seen: the items that were seen but not rated, also packed
        days, ages: the day of each rating and its exact age, if a model needs them
        behaviours, also_seen_by: what the user did with each of those items, if that is tracked
        members: with groups, what the user did with each episode or variant

    `item_stats` has a row for each item. Columns:
        index
        ratings: the number of its ratings
        popularity: their sum
        strength: the sum of their sizes (absolute values)
        recent: their time-decayed sum
        limit, capped: the cap on a rating's size, and how many ratings exceeded it

    Runs of release 0.2 lack limit and capped. Both tables reflect the ratings after capping and
    sampling. Sums and sizes are measured from `neutral`, the rating that shows no preference.

    `catalogue` is a table of content with terms. Its items that have been released but not yet
    rated are the new items, whose indices follow those of `items`.

    With `group_table`, which has the rows of `Groups`, a whole group is one item. `member_stats`
    then has each member's index and popularity.
    """

    users: IdMap
    items: IdMap
    histories: Table
    item_stats: Table
    neutral: float
    last_day: int = 0  # the run's date, in days since 1970
    bounded: Bounded | None = None  # set by `encode`; None when loaded from a stored run
    tracked: Behaviours | None = None  # if the run tells behaviours apart
    shown: Table | None = None  # with impressions, the columns user, item, exposure and clicks
    utc_offset: int = 0  # of the days' time zone, in seconds
    catalogue: Table | None = None
    days_to_serving: int = 1  # from the last day to that on which the lists are served
    group_table: Table | None = None
    member_stats: Table | None = None

    @property
    def engine(self) -> Engine:
        return self.histories.engine

    @property
    def end(self) -> int:
        """The end of the last day, in microseconds since 1970."""
        return end_of_day(self.last_day, self.utc_offset)

    @property
    def served_day(self) -> int:
        return self.last_day + self.days_to_serving

    @property
    def behaviours(self) -> tuple[str, ...]:
        """The name of each bit of the histories' masks."""
        return self.tracked.names if self.tracked else ()

    @property
    def target(self) -> int:
        """The mask of the behaviours that count as success, if the config names any."""
        return self.tracked.target if self.tracked else 0

    def target_share(self) -> float:
        """Returns the share of the ratings that have a target behaviour, or 1 without a target."""
        if not (self.target and "behaviours" in self.histories.columns):
            return 1.0
        batches = self.histories.select("behaviours").partitions()
        return batches.map(partial(_count_with, self.target)).reduce(add, 0) / self.shape().ratings

    def seen_by(self, exclude_seen: bool | list[str]) -> int:
        """Returns the mask of the behaviours that keep an item out of a user's list."""
        if isinstance(exclude_seen, bool):
            return EVERY_EVENT if exclude_seen else 0
        try:
            return behaviour_mask(exclude_seen, self.behaviours)
        except ValueError:
            raise ConfigError(
                "The run was ingested without the behaviours that recommend.exclude_seen names. "
                "Start a new `run`."
            ) from None

    def purchases(self, exclude_seen: bool | list[str]) -> int:
        """The mask of the behaviours that make an item a user's own, or 0 if any event does."""
        return self.seen_by(exclude_seen) if isinstance(exclude_seen, list) else self.target

    @cached_property
    def stats(self) -> pa.RecordBatch:
        """`item_stats` on the driver, in index order."""
        return self.item_stats.collect().sort_by("index")  # 40 bytes an item

    @cached_property
    def groups(self) -> Groups | None:
        return Groups.from_table(self.group_table) if self.group_table else None

    @property
    def has_series(self) -> bool:
        return bool(self.groups and self.groups.episodes.any())

    @cached_property
    def member_popularity(self) -> Doubles:
        assert self.member_stats
        return self.member_stats.collect().sort_by("index")["popularity"].to_numpy()

    def lead_ids(self, ids: pa.Array) -> pa.Array:
        """Returns the id by which the dataset knows each of these items."""
        return self.groups.lead_ids(ids) if self.groups else ids

    def with_lead_ids(self, table: Table, column: str) -> Table:
        """The same for a column of a table."""
        return with_lead_ids(table, column, self.group_table) if self.group_table else table

    def without_other_members(self, items: Table) -> Table:
        """Keeps the rows whose `id` is a lead, or is in no group."""
        if not self.groups:
            return items
        others = np.setdiff1d(np.arange(len(self.groups.ids)), self.groups.starts)
        return items.join(
            InProcess().table(pa.table({"id": self.groups.ids.take(others)})), "id", "anti"
        )

    @cached_property
    def catalogue_rows(self) -> pa.RecordBatch | None:
        """`catalogue` on the driver."""
        return self.catalogue.collect() if self.catalogue else None

    @cached_property
    def new_ids(self) -> pa.Array:
        """The ids of the new items, in index order."""
        if not (self.catalogue and RELEASED in self.catalogue.columns):
            return pa.array([], pa.string())
        assert self.catalogue_rows is not None
        is_out = pc.field(RELEASED) <= self.served_day
        ids = pa.table(self.catalogue_rows).filter(is_out)["id"].combine_chunks()
        return ids.filter(pc.invert(pc.is_in(ids, self.items.ids))).sort()

    @property
    def all_ids(self) -> pa.Array:
        """The ids of the rated items and then of the new ones, by index."""
        return pa.concat_arrays([self.items.ids, self.new_ids])

    @cached_property
    def content(self) -> ItemContent | None:
        """What the catalogue says about `all_ids`."""
        if self.catalogue_rows is None:
            return None
        return ItemContent.for_items(self.catalogue_rows, self.items.ids, self.new_ids)

    def activity(self, half_life: float = HALF_LIVES[0]) -> Activity:
        """Returns the items' activity at that half-life. All the usual ones share one pass."""
        return self._usual_activity if half_life in HALF_LIVES else self._activity((half_life,))

    @cached_property
    def _usual_activity(self) -> Activity:
        return self._activity(HALF_LIVES)

    def _activity(self, half_lives: tuple[float, ...]) -> Activity:
        return Activity.from_histories(
            self.histories, self.items.size, self.neutral, self.last_day, half_lives
        )

    @property
    def item_counts(self) -> Longs:
        """Each item's number of ratings."""
        return self.stats["ratings"].to_numpy()

    @property
    def item_limits(self) -> Doubles:
        """The cap on the size of each item's ratings."""
        return self.stats["limit"].to_numpy()

    def user_counts(self) -> Table:
        """Returns each rated user's number of ratings. Columns: index, ratings."""
        rated = rated_users(self.histories).select("index", "items")
        return rated.map(_counts, "index int, ratings long")

    def training_rows(
        self, with_days: bool = False, start: Table | None = None, by_index: bool = False
    ) -> Table:
        """Returns the rated users' index, items and ratings, and a `key` to seed their vectors.

        `start` has an earlier model's user embeddings, which become a column of that name. The key
        is a hash of the id, so that a user starts alike on every night, or else `by_index`.
        """
        names = "user", "index", "items", "ratings", *["days"] * with_days
        rows = rated_users(self.histories).select(*names)
        if start is not None:
            rows = rows.join(start.select("index", start="features"), "index", "left")
        return rows.map(
            _keyed_by_index if by_index else _keyed, rows.schema.set(0, pa.field("key", pa.int64()))
        )

    def shape(self) -> Shape:
        ratings = int(self.item_counts.sum())
        strength = float(self.stats["strength"].to_numpy().sum(dtype=float))
        return Shape(self.users.size, self.items.size, ratings, strength / ratings)

    def mean_rating(self) -> float:
        total = self.stats["popularity"].to_numpy().sum(dtype=float)
        return float(self.neutral + total / self.item_counts.sum())

    def matrix(self, implicit: bool) -> sparse.csr_array:
        """Collects the users x items matrix to the driver. The caller must check that it fits."""
        users = rated_users(self.histories).select("index", "items", "ratings").collect()
        users = users.sort_by("index")
        (indptr, items), (_, ratings) = unpack(users, "items"), unpack(users, "ratings")
        rows = ratings - np.float32(self.origin(implicit)), items, indptr
        return sparse.csr_array(rows, (self.users.size, self.items.size)).sorted_indices()

    def origin(self, implicit: bool) -> float:
        """Returns the value that a model subtracts from each rating."""
        return self.neutral if implicit else 0.0


def item_categories(data: Dataset, content: Table) -> pa.RecordBatch:
    """Collects index and categories of every rated item, which are null if `content` lacks it."""
    known = data.items.table.join(content.select("id", "categories"), "id", "left")
    return known.select("index", "categories").collect().sort_by("index")


def _count_with(mask: int, users: pa.RecordBatch) -> int:
    return int(np.count_nonzero(unpack(users, "behaviours")[1] & mask))


def _counts(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    counts = np.diff(unpack(users, "items")[0])
    return [pa.record_batch({"index": users["index"], "ratings": counts})]


def _keyed(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    from recsys_spark.kernels.hashing import xxhash64  # numba is slow to import

    return [users.set_column(0, "key", pa.array(xxhash64(users["user"])))]


def _keyed_by_index(users: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [users.set_column(0, "key", users["index"].cast(pa.int64()))]
