"""Converts between blocks of events or pairs and the tables that ingest stores, in tasks."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.behaviours import counter_column
from recsys_spark.dataset.grouping import Packed, UserBlocks, read_by_user
from recsys_spark.dataset.histories import EVERY_EVENT, FIRST_DAY
from recsys_spark.dataset.pairs import LAST_EVENT
from recsys_spark.dataset.splits import between, user_draws
from recsys_spark.dataset.statuses import BLOCKED_ITEM, BLOCKED_USER
from recsys_spark.dataset.user_rows import Chunk, UserRows, narrowed
from recsys_spark.dataset.watching import BEGUN, WATCHED
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.kernels.arrays import Longs

# The binary columns of `events/`, by the column that each packs. The manual describes them.
PACKED_EVENTS = {
    "item": ("items", "<i4"),
    "value": ("values", "<f8"),
    "time": ("times", "<i8"),
    "day": ("days", "<i4"),
    "kind": ("kinds", "<i4"),
    "basket": ("baskets", "<i8"),
    WATCHED: (WATCHED, "<f4"),
    **{name: (name, "<f8") for name in map(counter_column, range(np.iinfo(np.uint16).bits))},
}


DETAILS = {"behaviours": "int", WATCHED: "float", LAST_EVENT: "long"}  # that a pair may have


def packed_events(events: UserRows) -> list[pa.RecordBatch]:
    """Returns a row for each user who is not blocked, with their events in time order."""
    events = _unblocked(events).in_time_order()
    cells = {
        packed: arrow.pack_cells(events.indptr, events.columns[name].astype(kind, copy=False))
        for name, (packed, kind) in PACKED_EVENTS.items()
        if name in events.columns
    }
    return [pa.record_batch({"user": events.users, **cells})] if events.size else []


def unpacked_events(users: pa.RecordBatch) -> UserRows:
    """The reverse of `packed_events`, for the columns that the rows have."""
    columns = {}
    for name, (packed, kind) in PACKED_EVENTS.items():
        if packed in users.schema.names:
            indptr, columns[name] = arrow.unpack_cells(users[packed], kind)
    return UserRows(users["user"], indptr, columns)


def group_events(
    events: Table,
    ids: pa.Array,
    is_blocked: NDArray[np.bool_] | None,
    first_day: int = FIRST_DAY,
    share: float = 1.0,
) -> UserBlocks:
    """Reads the table `events` back into blocks, for that share of the users.

    `is_blocked` goes by the positions in `ids`.
    """
    if share < 1:
        events = events.map(partial(_some_users, share), events.schema)
    if first_day > FIRST_DAY:
        events = events.map(partial(_from_day, first_day), events.schema)
    return read_by_user(events, partial(_pack_events, events.engine.share((ids, is_blocked))))


def _some_users(share: float, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """It goes by the hashes' later digits, since the first ones choose whose labels are taken."""
    return [users.filter(user_draws(users["user"]) * 2**16 % 1 < share)]


def _from_day(first_day: int, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    return packed_events(between(first_day, np.iinfo(np.int32).max, unpacked_events(users)))


def _pack_events(
    items: Shared[tuple[pa.Array, NDArray[np.bool_] | None]], users: pa.Table
) -> Packed:
    rows = unpacked_events(arrow.one_batch(users.sort_by("user")))
    columns, (ids, is_blocked) = rows.columns, items.value
    if is_blocked is not None:
        columns["blocked"] = is_blocked[columns["item"]] * np.int8(BLOCKED_ITEM)
    used = arrow.text_at(ids, columns["item"])
    columns |= {name: narrowed(each) for name, each in columns.items() if each.dtype == np.float64}
    columns["item"] = used.indices.to_numpy()
    return Packed(Chunk(rows, used.dictionary), Counter())


def pack_pairs(pairs: pa.Table) -> Packed:
    """Takes the columns user and item, and numbers. A null rating becomes NaN."""
    columns = {name: pairs[name].to_numpy() for name in pairs.column_names[2:]}
    return Packed(Chunk.from_columns(pairs["user"], pairs["item"], columns), Counter())


def seen_pairs(pairs: Table, seen_by: int) -> Table:
    """Keeps the pairs that have a behaviour of that mask, but no bounce. Columns: user, item."""
    if WATCHED in pairs.columns:
        pairs = pairs.map(partial(watched_at_least, BEGUN), pairs.schema)
    if seen_by == EVERY_EVENT:
        return pairs.select("user", "item")
    return pairs.map(partial(_with_behaviour, seen_by), "user string, item string")


def watched_at_least(share: float, pairs: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Also keeps the pairs without a share."""
    return [pairs.filter(~(arrow.to_numpy(pairs[WATCHED]) < share))]


def _with_behaviour(mask: int, pairs: pa.RecordBatch) -> list[pa.RecordBatch]:
    masks = pairs["behaviours"].to_numpy() if mask else np.zeros(len(pairs), int)
    return [pairs.select(["user", "item"]).filter(masks & mask > 0)]


def distinct_events(first_day: int, users: pa.RecordBatch) -> Longs:
    """Counts each user's stored events from that day on. Those with equal columns count once."""
    rows = between(first_day, np.iinfo(np.int32).max, unpacked_events(users))
    keys = pa.table({"user": rows.owners(), **rows.columns})
    return np.bincount(keys.group_by(keys.column_names).aggregate([])["user"].to_numpy())


def last_days(events: UserRows) -> list[pa.RecordBatch]:
    """Returns a row for each user who is not blocked. Columns: user, last_day."""
    events = _unblocked(events)
    days = pa.array(np.maximum.reduceat(events.columns["day"], events.indptr[:-1]), pa.date32())
    return [pa.record_batch({"user": events.users, "last_day": days})]


def rating_rows(item_ids: Shared[pa.Array], pairs: UserRows) -> list[pa.RecordBatch]:
    """Columns: user, item, rating, and any of time, day and DETAILS."""
    rated = pairs.where(~np.isnan(pairs.columns["rating"]))
    columns = _ids(item_ids.value, rated) | {"rating": rated.columns["rating"]}
    if "time" in rated.columns:
        columns["time"] = pa.array(rated.columns["time"], pa.timestamp("us", "UTC"))
        columns["day"] = pa.array(rated.columns["day"], pa.date32())
    return [pa.record_batch(columns | _details(rated))] if rated.size else []


def unrated_rows(item_ids: Shared[pa.Array], pairs: UserRows) -> list[pa.RecordBatch]:
    """Columns: user, item, and any DETAILS."""
    unrated = pairs.where(np.isnan(pairs.columns["rating"]))
    columns = _ids(item_ids.value, unrated) | _details(unrated)
    return [pa.record_batch(columns)] if unrated.size else []


def user_ids(packed: Packed) -> list[pa.RecordBatch]:
    return [pa.record_batch({"user": packed.chunk.rows.users})] if packed.chunk else []


def rejected_rows(names: list[str], last_day: int, packed: Packed) -> list[pa.RecordBatch]:
    """Returns the text of the rejected rows, and last the reason, as the columns `names`."""
    rows = packed.aside
    assert rows is not None
    if "day" in rows.column_names:
        rows = rows.filter(rows["day"].fill_null(last_day).to_numpy() <= last_day)
    if "blocked" in rows.column_names:
        rows = rows.filter(rows["blocked"].to_numpy() != BLOCKED_USER)
    cells, width = rows["written"].combine_chunks().flatten(), len(names) - 1
    columns = [cells.take(np.arange(at, len(cells), width)) for at in range(width)]
    return pa.table([*columns, rows["status"]], names).to_batches()


def _ids(item_ids: pa.Array, rows: UserRows) -> dict[str, pa.Array]:
    return {
        "user": arrow.text_at(rows.users, rows.owners()),
        "item": arrow.text_at(item_ids, rows.columns["item"]),
    }


def _details(pairs: UserRows) -> dict[str, pa.Array]:
    names = (name for name in DETAILS if name in pairs.columns)
    return {name: pa.array(pairs.columns[name], from_pandas=True) for name in names}


def _unblocked(events: UserRows) -> UserRows:
    blocked = events.columns.get("blocked")
    return events if blocked is None else events.where(blocked != BLOCKED_USER)
