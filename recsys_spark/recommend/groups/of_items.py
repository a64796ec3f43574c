"""Turns lists of similar or bought-together groups into a list for each member."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.groups import Groups
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Shared, Table
from recsys_spark.kernels.arrays import Bools, Doubles
from recsys_spark.kernels.lists import Ragged, kept_indptr, select_rows, where
from recsys_spark.recommend.editing import at_entries


class _Expansion(NamedTuple):
    leads: pa.Array
    listed: pa.Array  # by group: the id of the member for a newcomer, or null
    members: Ragged  # by group: those that get a list
    ids: pa.Array  # by member


def for_members(
    lists: Table,
    groups: Groups,
    popularity: Doubles,
    is_eligible: Bools,
    is_blocked: Bools,
    cache: Cache,
) -> Table:
    """An entry becomes its group's first episode, or its most popular eligible variant.

    `lists` is in `decoding.SCHEMA`, and the arrays go by member.
    """
    firsts = groups.starts[:-1]
    best = np.lexsort((-popularity, ~is_eligible, groups.by_member))[firsts]
    best = np.where(groups.episodes > 0, firsts, best)
    listed = groups.ids.take(pa.array(best, mask=~is_eligible[best]))
    members = where(Ragged(groups.starts, np.arange(len(groups.ids), dtype="i4")), ~is_blocked)
    sent = cache.share(_Expansion(groups.leads, listed, members, groups.ids))
    return lists.map(partial(_expanded, sent), lists.schema)


def _expanded(sent: Shared[_Expansion], lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    leads, listed, members, ids = sent.value
    entries, indptr = lists["items"].flatten().cast(pa.string()), arrow.list_indptr(lists["items"])
    groups = pc.index_in(entries, leads)
    entries = pc.if_else(groups.is_valid(), listed.take(groups), entries)
    keys, kept = lists["user"].cast(pa.string()), arrow.to_numpy(entries.is_valid())
    lists = arrow.with_columns(lists, user=keys, items=arrow.to_lists(indptr, entries))
    lists = at_entries(lists, kept_indptr(indptr, kept), np.flatnonzero(kept))
    groups = pc.index_in(keys, leads)
    own = select_rows(members, groups.drop_null().to_numpy().astype(np.int64))
    rows = np.flatnonzero(arrow.to_numpy(groups.is_valid())).repeat(np.diff(own.indptr))
    of_members = arrow.with_columns(lists.take(rows), user=ids.take(own.items))
    return [each for each in (lists.filter(groups.is_null()), of_members) if each]
