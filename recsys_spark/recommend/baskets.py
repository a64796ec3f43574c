"""The tasks of `bought_together`: baskets -> counts of pairs -> each item's best partners."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import Broadcast
from scipy import sparse

from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.engine.spark.partitions import Records
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Ints, Longs
from recsys_spark.kernels.lists import Seen, indptr_of, owners_of, where
from recsys_spark.kernels.objective import scrambled, unit_hashes
from recsys_spark.models.ranges import Ranges
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.purchases import PurchaseRule
from recsys_spark.recommend.sources import ListSource, Sourced

MOST_PER_ITEM = 5000  # a more popular item's baskets are sampled
LARGEST = 1000  # a basket of more items is left out
NO_BASKET = -1  # in place of a basket's hash

_HALF_LIFE_DAYS = 90
_WHOLE = 2**16  # weights are integers in these units, so the order of a sum changes nothing
_PRIOR_BASKETS = 10  # or an item with one basket would have the highest lift
_PAIRS_AT_A_TIME = 10_000_000


class Baskets(NamedTuple):
    items: Seen  # the distinct ones of each basket
    hashes: Longs
    ages: Ints  # in days
    sizes: Longs  # before any sampling, which must not give a basket more weight

    def weights(self) -> Ints:
        """A small and recent basket says most about what goes together."""
        weights = np.exp2(-self.ages / _HALF_LIFE_DAYS) / np.sqrt(self.sizes)
        return np.ceil(weights * _WHOLE).astype(np.int32)

    def totals(self, size: int) -> Longs:
        """Returns two rows, by item: its baskets, and the sum of their sizes."""
        sizes = np.diff(self.items.indptr)[owners_of(self.items)]
        sums = (np.bincount(self.items.items, each, size) for each in (None, sizes))
        return np.array([*sums], np.int64)


class UsersBaskets(NamedTuple):
    """Baskets before the bound on how many of an item's come from one user."""

    baskets: Baskets
    repeats: UserRows  # `rating` is the number of the user's baskets that hold the `item`
    rows: Ints  # in `repeats`, for each item of each basket

    @classmethod
    def of(cls, baskets: Baskets, users: pa.Array, owners: Ints) -> "UsersBaskets":
        """`owners` has the position in `users` of each basket's user."""
        keys = owners[owners_of(baskets.items)].astype(np.int64) << 32 | baskets.items.items
        keys, rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
        present, starts = np.unique(keys >> 32, return_index=True)
        columns: Columns = {"item": keys.astype(np.int32), "rating": counts.astype(np.float32)}
        repeats = UserRows(users.take(present), np.append(starts, len(keys)), columns)
        return cls(baskets, repeats, rows.astype(np.int32))

    def extremes(self, size: int, limits: bounds.Bounds) -> Extremes:
        return Extremes.of(self.repeats, size, 0.0, limits)


class _Counts(NamedTuple):
    """The summed weights of the baskets that each item of one block shares with each item."""

    pairs: sparse.csr_array


def baskets_of(rule: PurchaseRule, users: pa.RecordBatch) -> list[UsersBaskets]:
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
    found = where(Seen(np.append(np.flatnonzero(is_first), len(items)), items), is_distinct)
    sizes, is_drawn = np.diff(found.indptr), rows.columns["drawn"][counts][order][is_distinct]
    found = where(found, (sizes <= LARGEST)[owners_of(found)] & is_drawn)
    if not len(found.items):
        return []
    ages = today - np.maximum.reduceat(days[counts][order], np.flatnonzero(is_first))
    hashes = own[is_first] ^ of_users[owners[is_first]] << 24
    return [UsersBaskets.of(Baskets(found, hashes, ages, sizes), rows.users, owners[is_first])]


def bounded(limits: Broadcast[Doubles], found: UsersBaskets) -> Baskets:
    """Keeps an item in only a sample of a user's baskets, if they have far more than others do.

    `limits` has each item's cap, as `Extremes.second`.
    """
    baskets, repeats = found.baskets, found.repeats.columns
    shares = bounds.share_of_repeats(repeats["rating"], limits.value[repeats["item"]])
    if (shares == 1).all():
        return baskets
    # The complement makes this draw independent of the one in `pair_counts`.
    draws = unit_hashes(~baskets.hashes[owners_of(baskets.items)] + baskets.items.items)
    return baskets._replace(items=where(baskets.items, draws < shares[found.rows]))


def pair_counts(
    ranges: Ranges, counts: Broadcast[Longs], baskets: Baskets
) -> Iterator[tuple[int, _Counts]]:
    """Yields the counts of these baskets, by the block of each pair's first item."""
    (indptr, items), owners = baskets.items, owners_of(baskets.items)
    rates = np.minimum(1, MOST_PER_ITEM / counts.value[items])
    is_drawn = unit_hashes(baskets.hashes[owners] + items) < rates
    shape = len(indptr) - 1, ranges.size
    whole = sparse.csr_array((np.ones(len(items), np.int32), items, indptr), shape)
    drawn = baskets.weights()[owners[is_drawn]], items[is_drawn], indptr_of(indptr, is_drawn)
    sampled = sparse.csr_array(drawn, shape)
    work = np.cumsum(np.diff(indptr) * np.diff(sampled.indptr)) // _PAIRS_AT_A_TIME
    for start, stop in pairwise([*np.flatnonzero(np.diff(work, prepend=-1)), shape[0]]):
        pairs = sampled[start:stop].T.tocsr() @ whole[start:stop]
        for block, (first, last) in enumerate(pairwise(ranges.bounds)):
            if pairs.indptr[first] < pairs.indptr[last]:
                yield block, _Counts(pairs[first:last])


class Partners(NamedTuple):
    """What choosing each item's partners takes."""

    items: pa.RecordBatch  # every rated item. Columns: index, id.
    baskets: Longs  # of each item
    weights: Doubles  # what each shared basket adds to an item's score; 0 if it is not eligible

    @classmethod
    def of(cls, ids: pa.Array, baskets: Longs, eligible: pa.Array, lift: float) -> "Partners":
        weights, allowed = np.zeros(len(ids)), eligible.to_numpy()
        weights[allowed] = (baskets[allowed] + float(_PRIOR_BASKETS)) ** -lift
        items = pa.record_batch({"index": np.arange(len(ids), dtype=np.int32), "id": ids})
        return cls(items, baskets, weights)


def best_partners(
    ranges: Ranges, partners: Broadcast[Partners], k: int, block: int, records: Records
) -> list[pa.RecordBatch]:
    """Returns a row of `decoding.SCHEMA` for each item of the block."""
    from recsys_spark.kernels.merging import best_entries  # the driver need not import numba

    (first, stop), (items, baskets, weights) = ranges.bounds[block : block + 2], partners.value
    nothing = sparse.csr_array((stop - first, ranges.size), dtype=np.int32)
    stacked = sparse.vstack([nothing, *(each.pairs for each in records[_Counts])], "coo")
    cells = stacked.row % (stop - first), stacked.col
    pairs = sparse.csr_array((stacked.data, cells), nothing.shape)  # which adds the parts up
    found = Seen(pairs.indptr.astype(np.int64), pairs.indices.astype(np.int32))
    sources = first + owners_of(found)
    shared = pairs.data / _WHOLE * np.maximum(1, baskets[sources] / MOST_PER_ITEM)
    kept = (found.items != sources) & (weights[found.items] > 0)
    found, scores = where(found, kept), (shared * weights[found.items])[kept].astype(np.float32)
    best = best_entries(found.indptr, scores, k)
    lists = best._replace(items=found.items[best.items])
    made = Sourced(lists, np.full(len(lists.items), ListSource.BOUGHT_TOGETHER, np.int8))
    return [Decoder([items]).decode(items["id"].take(np.arange(first, stop)), made)]
