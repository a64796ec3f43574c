"""The tasks of `bought_together`: events -> baskets -> groups for `models.links`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.engine.base import Shared
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Floats, Ints, Longs
from recsys_spark.kernels.lists import Lists, Ragged, row_ids, where
from recsys_spark.kernels.objective import Csr, scrambled, unit_hashes
from recsys_spark.models.links import Groups
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.purchases import PurchaseRule
from recsys_spark.recommend.sources import ListSource, Sourced

MOST_PER_ITEM = 5000  # a more popular item's baskets are sampled
LARGEST = 1000  # a basket of more items is left out
NO_BASKET = -1  # in place of a basket's hash

_HALF_LIFE_DAYS, _MOST_HALVINGS = 90, 16  # so that no weight becomes 0
_PRIOR_BASKETS = 10  # or an item with one basket would have the highest lift


class Baskets(NamedTuple):
    items: Ragged  # the distinct ones of each basket
    hashes: Longs
    ages: Ints  # in days
    sizes: Longs  # before any sampling, which must not give a basket more weight

    def weights(self) -> Doubles:
        """A small and recent basket says most about what goes together."""
        return np.exp2(-np.minimum(self.ages / _HALF_LIFE_DAYS, _MOST_HALVINGS)) / np.sqrt(
            self.sizes
        )

    def totals(self, size: int) -> Longs:
        """Returns two rows, by item: its baskets, and the sum of their sizes."""
        sizes = np.diff(self.items.indptr)[row_ids(self.items)]
        sums = (np.bincount(self.items.items, each, size) for each in (None, sizes))
        return np.array([*sums], np.int64)


class UsersBaskets(NamedTuple):
    """Baskets before the bound on how many of an item's come from one user."""

    baskets: Baskets
    repeats: UserRows  # `rating` is the number of the user's baskets that hold the `item`
    rows: Ints  # in `repeats`, for each item of each basket

    @classmethod
    def from_baskets(cls, baskets: Baskets, users: pa.Array, owners: Ints) -> "UsersBaskets":
        """`owners` has the position in `users` of each basket's user."""
        keys = owners[row_ids(baskets.items)].astype(np.int64) << 32 | baskets.items.items
        keys, rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
        present, starts = np.unique(keys >> 32, return_index=True)
        columns: Columns = {"item": keys.astype(np.int32), "rating": counts.astype(np.float32)}
        repeats = UserRows(users.take(present), np.append(starts, len(keys)), columns)
        return cls(baskets, repeats, rows.astype(np.int32))

    def extremes(self, size: int, limits: bounds.Bounds) -> Extremes:
        return Extremes.from_block(self.repeats, size, 0.0, limits)


def find_baskets(rule: PurchaseRule, users: pa.RecordBatch) -> list[UsersBaskets]:
    """An event without a basket shares one with the user's other such events of that day."""
    rows, first_day, today = rule.events(users), rule.rating.first_day, rule.rating.last_day
    days = rows.columns.get("day", np.full(rows.size, today))
    named = rows.columns.get("basket", np.full(rows.size, NO_BASKET))
    of_users = (bounds.unit_hashes(rows.users.to_numpy(zero_copy_only=False)) * 2**32).astype(int)
    own = scrambled(np.where(named == NO_BASKET, days, named).astype(np.uint64)).view(np.int64)
    counts = (days >= first_day) & ((named != NO_BASKET) | ("day" in rows.columns))
    if not counts.any():
        return []
    owners, own, items = rows.owners()[counts], own[counts], rows.columns["item"][counts]
    order = np.lexsort((own, owners))  # a stable sort, so each basket's items stay in order
    owners, own, items = owners[order], own[order], items[order]
    is_first = np.append(True, (np.diff(owners) != 0) | (np.diff(own) != 0))
    is_distinct = is_first | (np.diff(items, prepend=-1) != 0)
    found = where(Ragged(np.append(np.flatnonzero(is_first), len(items)), items), is_distinct)
    sizes, is_drawn = np.diff(found.indptr), rows.columns["drawn"][counts][order][is_distinct]
    found = where(found, (sizes <= LARGEST)[row_ids(found)] & is_drawn)
    if not len(found.items):
        return []
    ages = today - np.maximum.reduceat(days[counts][order], np.flatnonzero(is_first))
    hashes = own[is_first] ^ of_users[owners[is_first]] << 24
    return [
        UsersBaskets.from_baskets(Baskets(found, hashes, ages, sizes), rows.users, owners[is_first])
    ]


def bounded(limits: Shared[Doubles], found: UsersBaskets) -> Baskets:
    """Keeps an item in only a sample of a user's baskets, if they have far more than others do.

    `limits` has each item's cap, as `Extremes.second`.
    """
    baskets, repeats = found.baskets, found.repeats.columns
    shares = bounds.share_of_repeats(repeats["rating"], limits.value[repeats["item"]])
    if (shares == 1).all():
        return baskets
    # The complement makes this draw independent of the one in `as_groups`.
    draws = unit_hashes(~baskets.hashes[row_ids(baskets.items)] + baskets.items.items)
    return baskets._replace(items=where(baskets.items, draws < shares[found.rows]))


def partner_weights(baskets: Longs, eligible: Ints, lift: float) -> Floats:
    """Returns what each shared basket adds to an item's score, which is 0 unless it is eligible."""
    weights = np.zeros(len(baskets), np.float32)
    weights[eligible] = (baskets[eligible] + float(_PRIOR_BASKETS)) ** -lift
    return weights


def as_groups(by_item: Shared[tuple[Longs, Floats]], baskets: Baskets) -> Groups:
    """`by_item` has each item's number of baskets, and the result of `partner_weights`."""
    (counts, partner_weights), owners, items = (
        by_item.value,
        row_ids(baskets.items),
        baskets.items.items,
    )
    rates = np.minimum(1, MOST_PER_ITEM / counts[items])
    drawn = np.flatnonzero(unit_hashes(baskets.hashes[owners] + items) < rates)
    keys = items[drawn].astype(np.int64) << 32 | baskets.hashes[owners[drawn]] >> 24 & 0xFFFFFFFF
    weights = (baskets.weights()[owners[drawn]] / rates[drawn]).astype(np.float32)
    targets = where(baskets.items, partner_weights[items] > 0)
    return Groups(keys, weights, owners[drawn], Csr(*targets, partner_weights[targets.items]))


def as_lists(ids: Shared[pa.Array], block: tuple[int, Csr]) -> pa.RecordBatch:
    """Returns a row of `decoding.SCHEMA` for each item of a block of `links.best_targets`."""
    (first, rows), every = block, np.arange(len(ids.value), dtype=np.int32)
    made = Sourced(Lists(*rows), np.full(len(rows.indices), ListSource.BOUGHT_TOGETHER, np.int8))
    decoder = Decoder([pa.record_batch({"index": every, "id": ids.value})])
    return decoder.decode(ids.value.take(every[first : first + rows.size]), made)
