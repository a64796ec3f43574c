"""What users were shown: the sums of impressions for each item, and for a batch of users."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Shared, Table
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.kernels.lists import Ragged

SHOWN = "shown"  # the column of what was shown up to the run's date
SHOWN_LATER = "shown_later"  # and of what was shown after it, at a cut-off
MOST_OF_A_USER = 500  # tasks get only a user's most shown items
MOST_FROM_A_PAIR = 10  # impressions; so no single user can raise or sink an item for everyone
_PAIRS_AT_A_TIME = 2_000_000  # enough to repay hashing every item's id


class Shown(NamedTuple):
    """Each user's shown items, with the exposure and the clicks of each."""

    items: Ragged
    exposure: Floats
    clicks: Floats

    @classmethod
    def from_batch(cls, users: pa.RecordBatch, name: str = SHOWN) -> "Shown | None":
        """Reads the column that `with_shown` adds, if it is there."""
        if name not in users.schema.names:
            return None
        indptr = arrow.list_indptr(users[name])
        exposure, items, clicks = (each.to_numpy() for each in users[name].flatten().flatten())
        return cls(Ragged(indptr, items), exposure, clicks)


class ItemClicks(NamedTuple):
    """Each item's exposure and clicks, and the clicks for each exposure over all items."""

    exposure: Doubles
    clicks: Doubles
    rate: float

    @classmethod
    def from_pairs(cls, pairs: Table | None, ids: pa.Array) -> "ItemClicks":
        sums = np.zeros((2, len(ids) + 1))  # the last column is for all other items
        if pairs:
            with Cache(pairs.engine) as cache:
                batches = pairs.select("item", "exposure", "clicks").partitions()
                sums = batches.map_partitions(partial(_item_sums, cache.share(ids))).reduce(
                    add, sums
                )
        exposure, clicks = sums
        return cls(exposure[:-1], clicks[:-1], clicks.sum() / max(exposure.sum(), 1))

    def posterior(self, prior_clicks: float) -> tuple[Doubles, Doubles]:
        """The gamma shape and rate of each item's click-through over the average item's."""
        return self.clicks + prior_clicks, self.exposure * self.rate + prior_clicks


def _item_sums(
    ids: Shared[pa.Array], _: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[Doubles]:
    size = len(ids.value)
    for pairs in arrow.in_tables(batches, _PAIRS_AT_A_TIME):
        items = pc.index_in(pairs["item"], ids.value).fill_null(size).to_numpy()
        values = np.array([pairs["exposure"], pairs["clicks"]], np.float64)
        values *= MOST_FROM_A_PAIR / np.maximum(values.max(axis=0), MOST_FROM_A_PAIR)
        yield np.array([np.bincount(items, each, size + 1) for each in values])


def with_shown(users: Table, items: Table, pairs: Table | None, name: str = SHOWN) -> Table:
    """Adds the column that `Shown` reads, if there are `pairs`. `items` has index and id."""
    if not pairs:
        return users
    known = pairs.join(items.select("index", item="id"), "item")
    entries = known.select("user", "exposure", "index", "clicks")
    return users.join(
        entries.group_by("user", name, MOST_OF_A_USER, descending=True), "user", "left"
    )
