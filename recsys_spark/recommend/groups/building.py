"""Prepares the choice of members for one list, on the driver."""

import numpy as np
import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.content import numbered_labels
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.groups import Groups
from recsys_spark.dataset.histories import NEVER
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Bools, Bytes, Ints
from recsys_spark.recommend.groups.choice import MemberChoice, Members, Purpose
from recsys_spark.recommend.new_items import RECENT_DAYS
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.user_batch import ItemFacts

_PROMOTED = 1e9  # added to a promoted variant's prior, so that it is the one to be listed


def member_choice(
    data: Dataset,
    settings: Recommend,
    tables: SideTables,
    ids: pa.Array,
    facts: ItemFacts | None,
) -> MemberChoice | None:
    """`ids` has the id of each item index, or null for an index that the list does not use."""
    if not (groups := data.groups):
        return None
    by_item = groups.numbers(ids)
    items = np.full(len(groups.episodes), -1, np.int32)
    items[by_item[by_item >= 0]] = np.flatnonzero(by_item >= 0)
    purpose, keys = _purpose(settings), facts.keys if facts else np.arange(len(ids), dtype="i4")
    member_stock, item_stock = _stock(groups, tables, facts, keys, items, purpose)
    by_purchase = purpose is Purpose.AGAIN
    mask = (data.purchases if by_purchase else data.seen_by)(settings.exclude_seen)
    return MemberChoice(
        members=_members(data, groups, tables),
        items=items,
        groups=by_item,
        member_stock=member_stock,
        keys=keys,
        newcomer_stock=item_stock,
        purpose=purpose,
        behaviours=max(mask, 0),
        hides_seen=bool(settings.exclude_seen),
    )


def dormant_ids(data: Dataset, settings: Recommend, tables: SideTables) -> pa.Array:
    """Returns the leads of the eligible groups without a rating, in which a user may go on."""
    assert data.groups
    is_wanted = (data.groups.episodes > 0) | bool(settings.continue_watching)
    is_wanted &= data.groups.have_any(tables.eligible_members)
    is_wanted[(rated := data.groups.numbers(data.items.ids))[rated >= 0]] = False
    return data.groups.leads.filter(is_wanted)


def _purpose(settings: Recommend) -> Purpose:
    if settings.continue_watching:
        return Purpose.CONTINUE
    return Purpose.AGAIN if settings.only_seen else Purpose.DISCOVER


def _members(data: Dataset, groups: Groups, tables: SideTables) -> Members:
    """Without a release date, an episode is new until somebody has had an event with it."""
    popularity = data.member_popularity
    priors = popularity / (popularity.max(initial=0) + 1)
    if promoted := tables.of_rules.get("boost"):
        priors += _PROMOTED * IdMap.from_ids(groups.ids, data.engine).is_in(promoted)
    ages = data.served_day - arrow.to_numpy(groups.rows["released"].cast(pa.float64()))
    is_new = np.where(np.isnan(ages), popularity == 0, ages < RECENT_DAYS)
    ages = np.where(np.isnan(ages), NEVER * ~is_new, ages.clip(min=0)).astype(np.float32)
    arrays = groups.by_member, groups.starts, groups.episodes
    return Members(
        groups.ids, *arrays, numbered_labels(groups.rows["traits"]), priors, ages, is_new
    )


def _stock(
    groups: Groups,
    tables: SideTables,
    facts: ItemFacts | None,
    keys: Ints,
    items: Ints,
    purpose: Purpose,
) -> tuple[Bytes, Bytes | None]:
    """Returns `MemberChoice.member_stock` and `newcomer_stock`."""
    stock, is_eligible = facts.stock if facts else None, tables.eligible_members
    is_discovery, member_keys = purpose is Purpose.DISCOVER, tables.member_keys if stock else None
    of_members, of_items = [], []
    for bits in stock.bits if stock else [np.full(keys.max() // 8 + 1, 255, np.uint8)]:
        has: Bools = np.unpackbits(bits, bitorder="little") > 0
        members = is_eligible & has[member_keys] if stock else is_eligible
        has[keys[items[items >= 0]]] = groups.open_to_newcomers(members)[items >= 0] & is_discovery
        of_members.append(np.packbits(members, bitorder="little"))
        of_items.append(np.packbits(has, bitorder="little"))
    # The list's items are only those groups that have some eligible member.
    is_closed = groups.have_any(is_eligible) & ~groups.open_to_newcomers(is_eligible)
    needs_filter = stock or is_closed.any() or not is_discovery
    return np.array(of_members), np.array(of_items) if needs_filter else None
