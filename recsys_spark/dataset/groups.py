"""`Groups`: the episodes of each series and the variants of each product.

A group is one item of the dataset, so models, rankers and rules need not know of its members. It
goes by the id of its first member, which is called its lead. `roll_up` sums a user's pairs by
group, and keeps what they did with each member. From that, `recommend.groups` chooses the member
that a list holds.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import DAY, MEMBER, NEVER, end_of_day
from recsys_spark.dataset.pairs import LAST_EVENT, RatingRule, starts_pair, transformed
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.dataset.watching import WATCHED, is_bounce
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.kernels.arrays import Bools, Doubles, Ints, Longs

_HALF_LIFE_DAYS, _MOST_HALVINGS = 7, 7  # of a member's popularity


@dataclass(frozen=True)
class Groups:
    """A member is a position in `rows`, which has each group's members together, episodes in order.

    With `ratings.watched`, every other item of the catalogue is the only member of a group.

    Columns:
        index, id, lead: the position, the member's id, and that of its group's first member
        is_episode: whether it has a place in an order. The others of such a group are specials.
        released, duration: as the catalogue has them, or null
        traits: the attributes and title words that tell it from the other variants of its group
    """

    rows: pa.RecordBatch

    @classmethod
    def from_table(cls, table: Table) -> "Groups":
        return cls(table.collect().sort_by("index"))

    @property
    def ids(self) -> pa.Array:
        return self.rows["id"]

    @cached_property
    def starts(self) -> Longs:
        """The indptr of the groups' members."""
        is_lead = arrow.to_numpy(pc.equal(self.ids, self.rows["lead"]))
        return np.append(np.flatnonzero(is_lead), len(self.rows))

    @property
    def leads(self) -> pa.Array:
        return self.ids.take(self.starts[:-1])

    @cached_property
    def by_member(self) -> Ints:
        """Each member's group."""
        return np.arange(len(self.starts) - 1, dtype=np.int32).repeat(np.diff(self.starts))

    @cached_property
    def episodes(self) -> Ints:
        """Each group's number of episodes, which is 0 unless it is a series."""
        is_episode = arrow.to_numpy(self.rows["is_episode"])
        return np.bincount(self.by_member, is_episode, len(self.starts) - 1).astype(np.int32)

    def counts(self) -> dict[str, int]:
        """For the run's summary, so that a misread catalogue shows."""
        sizes, is_series = np.diff(self.starts), self.episodes > 0
        has_variants = ~is_series & (sizes > 1)
        found = {
            "series": is_series.sum(),
            "episodes": self.episodes.sum(),
            "specials": (sizes - self.episodes)[is_series].sum(),
            "products": has_variants.sum(),
            "variants": sizes[has_variants].sum(),
        }
        return {name: int(count) for name, count in found.items() if count}

    def members(self, ids: pa.Array) -> Ints:
        """Returns the member that each id is, or -1."""
        return pc.index_in(ids, self.ids).fill_null(-1).to_numpy()

    def numbers(self, ids: pa.Array) -> Ints:
        """Returns the group that each id is a member of, or -1."""
        return np.append(self.by_member, np.int32(-1))[self.members(ids)]

    def lead_ids(self, ids: pa.Array) -> pa.Array:
        """Returns the id by which the dataset knows each of these items."""
        ids = ids.cast(pa.string())
        return pc.coalesce(self.rows["lead"].take(pc.index_in(ids, self.ids)), ids)

    def have_any(self, members: Bools) -> Bools:
        """Whether each group has any of the marked members."""
        return np.bincount(self.by_member, members, len(self.episodes)) > 0

    def open_to_newcomers(self, is_eligible: Bools) -> Bools:
        """Whether each group has an eligible variant, or else an eligible first episode."""
        firsts = is_eligible[self.starts[:-1]]
        return np.where(self.episodes > 0, firsts, self.have_any(is_eligible))


def with_lead_ids(table: Table, column: str, members: Table) -> Table:
    """Replaces each id of that column with its lead's, if `members` has it as an id with a lead."""
    joined = table.join(members.select("lead", **{column: "id"}), column, "left")
    return joined.map(partial(_coalesced, column, table.columns), table.schema)


def _coalesced(column: str, names: list[str], rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    ids = pc.coalesce(rows["lead"].cast(pa.string()), rows[column].cast(pa.string()))
    return [arrow.with_columns(rows, **{column: ids}).select(names)]


class GroupCodes(NamedTuple):
    """For each position in the item ids of some pairs."""

    leads: Ints  # the position of its lead in `ids`
    members: Ints  # or -1
    ids: pa.Array  # of the leads and of the items without a group, in order

    @classmethod
    def for_items(cls, item_ids: pa.Array, groups: Groups) -> "GroupCodes":
        return cls.for_members(item_ids, groups.members(item_ids), groups)

    @classmethod
    def for_members(cls, item_ids: pa.Array, members: Ints, groups: Groups) -> "GroupCodes":
        own = groups.rows["lead"].take(pa.array(members, mask=members < 0))
        own = pc.coalesce(own, item_ids)
        ids = pc.unique(own).sort()
        return cls(pc.index_in(own, ids).to_numpy(), members, ids)


def roll_up(pairs: UserBlocks, groups: Groups, rule: RatingRule) -> tuple[UserBlocks, Doubles]:
    """Returns the pairs by group, in the same cache, and each member's recent number of likes."""
    codes, cache = GroupCodes.for_items(pairs.item_ids.value, groups), pairs.cache
    sent = cache.share(codes._replace(ids=codes.ids[:0]))
    arrays, size = cache.arrays, len(groups.rows)

    def by_group(block: UserRows) -> UserRows:
        return pairs_by_group(block, sent.value, rule).map_columns(arrays.put)

    blocks = cache.keep(pairs.blocks.map(by_group))
    popularity = blocks.map(partial(_recent_likes, size)).reduce(add, np.zeros(size))
    item_ids: Shared[pa.Array] = pairs.blocks.engine.share(codes.ids)
    columns = pairs.columns | {"members"}
    return replace(pairs, blocks=blocks, item_ids=item_ids, columns=columns), popularity


def pairs_by_group(pairs: UserRows, codes: GroupCodes, rule: RatingRule) -> UserRows:
    """Combines each user's pairs of one group as the events of one item would be combined."""
    cells = _member_cells(pairs, codes.members[pairs.columns["item"]], rule)
    leads = codes.leads[pairs.columns["item"]]
    order = np.argsort(pairs.owners().astype(np.int64) << 32 | leads, kind="stable")
    pairs = pairs.with_columns(item=leads).map_columns(lambda each: each[order])
    columns, starts = pairs.columns, np.flatnonzero(starts_pair(pairs))
    found: Columns = {"item": columns["item"][starts], "rating": _ratings(pairs, starts, rule)}
    combined = {"time": np.maximum, "day": np.maximum, "behaviours": np.bitwise_or}
    for name, combine in (combined | {WATCHED: np.maximum}).items():
        if name in columns:
            found[name] = combine.reduceat(columns[name], starts)
    return UserRows(pairs.users, np.searchsorted(starts, pairs.indptr), found, cells)


def _ratings(pairs: UserRows, starts: Longs, rule: RatingRule) -> np.ndarray:
    """Values add up, and stars are averaged. A group without a rated member gets NaN."""
    ratings = pairs.columns["rating"]
    counts = np.add.reduceat(~np.isnan(ratings), starts, dtype=np.int32)
    values = np.nan_to_num(ratings).astype(np.float64)
    if rule.takes_log:
        values = np.sign(values) * np.expm1(np.abs(values) * np.log(2))
    totals = np.add.reduceat(values, starts) / (np.maximum(counts, 1) if rule.stars else 1)
    return transformed(np.where(counts, totals, np.nan), rule.takes_log)


def _member_cells(pairs: UserRows, members: Ints, rule: RatingRule) -> pa.Array:
    """Packs each user's pairs with members, but for bounces."""
    columns = pairs.columns
    kept = (members >= 0) & ~is_bounce(columns)
    ratings, found = columns["rating"][kept], np.zeros(np.count_nonzero(kept), MEMBER)
    found["member"] = members[kept]
    found["share"] = columns[WATCHED][kept] if WATCHED in columns else 1
    found["gain"] = ratings - transformed(np.array([rule.neutral]), rule.takes_log) * rule.stars
    found["behaviours"] = columns["behaviours"][kept] if "behaviours" in columns else 0
    if (times := columns.get(LAST_EVENT, columns.get("time"))) is not None:
        ages = (end_of_day(rule.last_day, rule.utc_offset) - 1.0 * times[kept]) / DAY
        found["age"] = np.nan_to_num(ages).clip(0, NEVER)
    return arrow.pack_cells(pairs.kept_indptr(kept), found)


def is_liked(entries: np.ndarray) -> Bools:
    """For each MEMBER. A pair from before the window has no gain, and counts as liked."""
    return ~(entries["gain"] <= 0)


def _recent_likes(size: int, block: UserRows) -> Doubles:
    own = arrow.unpack_cells(block.members, MEMBER)[1]
    weights = np.exp2(-np.minimum(own["age"] / _HALF_LIFE_DAYS, _MOST_HALVINGS))
    return np.bincount(own["member"], weights * is_liked(own), size).astype(float)
