"""Packs parsed events into chunks, and counts and sets aside the other rows. This runs in tasks.

A chunk's columns are `item` and `value`, and where they apply `time` (microseconds since 1970),
`day`, `kind` (a position in `events.weighted_kinds`), `blocked`, `basket` (a hash, or -1), WATCHED
and one for each counter. The value is NaN for "not rated", and if it cannot be read in an
event from before the window.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.grouping import Packed
from recsys_spark.dataset.statuses import SEEN, UNRATED, USED
from recsys_spark.dataset.user_rows import Chunk, Columns, narrowed
from recsys_spark.dataset.watching import WATCHED, Durations
from recsys_spark.engine.base import Shared
from recsys_spark.ingest import placeholders
from recsys_spark.kernels.arrays import Ints

SUSPECT_IDS = "suspect ids"  # a key of the tally: some ids look as if they were saved as numbers

_SUSPECT = r"^-?[0-9]+\.00?$|^-?[0-9]([.,][0-9]+)?[eE]\+[0-9][0-9]$"


class RowGroup(NamedTuple):
    """A key of the tally, which counts rows."""

    status: str
    kind: int | None  # None unless it has a weight
    day: int | None  # since 1970


def pack(events: pa.Table, durations: Shared[Durations] | None = None) -> Packed:
    """`events` has the columns of `events.for_packing`."""
    coded = events["status"].dictionary_encode().combine_chunks()
    names = [*coded.dictionary.to_pylist(), USED]
    statuses = coded.indices.fill_null(len(names) - 1).to_numpy()
    tally: Counter[Hashable] = Counter(_count(events, statuses, names))
    aside = [
        name for name in ("status", "written", "day", "blocked") if name in events.column_names
    ]
    rejected = events.select(aside).filter(events["written"].is_valid())
    is_seen, is_unrated = (np.isin(names, each)[statuses] for each in (SEEN, UNRATED))
    if not is_seen.any():
        return Packed(None, tally, rejected)
    seen = events.drop_columns(["status", "written"])
    seen = seen if is_seen.all() else seen.filter(is_seen)
    chunk = Chunk.from_columns(seen["user"], seen["item"], _columns(seen, is_unrated[is_seen]))
    if durations:
        chunk = _with_shares(chunk, durations.value)
    for ids in (chunk.rows.users, chunk.item_ids):
        tally[SUSPECT_IDS] += _has_suspect(ids)
    tally.update(placeholders.count_ids("user", chunk.rows.users, np.diff(chunk.rows.indptr)))
    item_rows = np.bincount(chunk.rows.columns["item"])
    tally.update(placeholders.count_ids("item", chunk.item_ids, item_rows))
    return Packed(chunk, tally, rejected)


def _with_shares(chunk: Chunk, durations: Durations) -> Chunk:
    """Turns the times that were watched into shares of their items."""
    columns = chunk.rows.columns
    shares = columns[WATCHED] / durations.for_items(chunk.item_ids)[columns["item"]]
    return chunk._replace(rows=chunk.rows.with_columns(**{WATCHED: shares.astype(np.float32)}))


def _count(events: pa.Table, statuses: Ints, names: list[str]) -> dict[RowGroup, int]:
    """Counts the rows of each status, kind and day."""
    keys, labels = statuses.astype(np.int64), [names]
    for name in ("kind", "day"):
        values = (
            events[name] if name in events.column_names else pa.chunked_array([[None]], "int32")
        )
        coded = values.dictionary_encode("encode").combine_chunks()
        keys = keys * len(coded.dictionary) + coded.indices.to_numpy()
        labels.append(coded.dictionary.to_pylist())
    sizes = np.bincount(keys)
    distinct = np.flatnonzero(sizes)
    groups = zip(*np.unravel_index(distinct, [len(each) for each in labels]), strict=True)
    return {
        RowGroup(*(each[at] for each, at in zip(labels, group, strict=True))): size
        for group, size in zip(groups, sizes[distinct].tolist(), strict=True)
    }


def _columns(seen: pa.Table, is_unrated: NDArray[np.bool_]) -> Columns:
    values = np.where(is_unrated, np.nan, seen["value"].to_numpy())
    columns = {"value": narrowed(values)}
    counters = (name for name in seen.column_names if name.startswith(("counter", WATCHED)))
    columns |= {name: narrowed(seen[name].to_numpy()) for name in counters}
    rest = (
        name for name in ("time", "day", "kind", "blocked", "basket") if name in seen.column_names
    )
    return columns | {name: seen[name].fill_null(-1).to_numpy() for name in rest}


def _has_suspect(ids: pa.Array) -> bool:
    """Whether any id ends in .0 or has an exponent, which `mangled_ids` then looks into."""
    return bool(pc.any(pc.match_substring_regex(ids.view(pa.binary()), _SUSPECT)).as_py())
