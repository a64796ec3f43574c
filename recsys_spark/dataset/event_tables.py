"""Turns blocks of events or pairs into the rows of the tables that ingest stores, in tasks."""

import numpy as np
import pyarrow as pa
from pyspark import Broadcast

from recsys_spark.dataset.behaviours import counter_column
from recsys_spark.dataset.grouping import Packed
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.engine import arrow
from recsys_spark.ingest.packing import BLOCKED_USER
from recsys_spark.kernels.arrays import Longs

# The binary columns of `events/`, by the column that each packs. docs/output.md describes them.
PACKED_EVENTS = {
    "item": ("items", "<i4"),
    "value": ("values", "<f8"),
    "time": ("times", "<i8"),
    "day": ("days", "<i4"),
    "kind": ("kinds", "<i4"),
    "basket": ("baskets", "<i8"),
    **{name: (name, "<f8") for name in map(counter_column, range(np.iinfo(np.uint16).bits))},
}


def between(first_day: int, last_day: int, events: UserRows) -> UserRows:
    if (days := events.columns.get("day")) is None:
        return events
    return events.where((days >= first_day) & (days <= last_day))


def packed_events(events: UserRows) -> list[pa.RecordBatch]:
    """Returns a row for each user who is not blocked, with their events in time order."""
    events = _unblocked(events).in_time_order()
    cells = {
        packed: arrow.cells_of(events.indptr, events.columns[name].astype(kind, copy=False))
        for name, (packed, kind) in PACKED_EVENTS.items()
        if name in events.columns
    }
    return [pa.record_batch({"user": events.users, **cells})] if events.size else []


def unpacked_events(users: pa.RecordBatch) -> UserRows:
    """The reverse of `packed_events`, for the columns that the rows have."""
    columns = {}
    for name, (packed, kind) in PACKED_EVENTS.items():
        if packed in users.schema.names:
            indptr, columns[name] = arrow.values_of(users[packed], kind)
    return UserRows(users["user"], indptr, columns)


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


def rating_rows(item_ids: Broadcast[pa.Array], pairs: UserRows) -> list[pa.RecordBatch]:
    """Columns: user, item, rating, and time, day and behaviours if the pairs have them."""
    rated = pairs.where(~np.isnan(pairs.columns["rating"]))
    columns = _ids(item_ids.value, rated) | {"rating": rated.columns["rating"]}
    if "time" in rated.columns:
        columns["time"] = pa.array(rated.columns["time"], pa.timestamp("us", "UTC"))
        columns["day"] = pa.array(rated.columns["day"], pa.date32())
    return [pa.record_batch(columns | _behaviours(rated))] if rated.size else []


def unrated_rows(item_ids: Broadcast[pa.Array], pairs: UserRows) -> list[pa.RecordBatch]:
    """Columns: user, item, and behaviours if the pairs have them."""
    unrated = pairs.where(np.isnan(pairs.columns["rating"]))
    columns = _ids(item_ids.value, unrated) | _behaviours(unrated)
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


def _behaviours(pairs: UserRows) -> Columns:
    return {name: values for name, values in pairs.columns.items() if name == "behaviours"}


def _unblocked(events: UserRows) -> UserRows:
    blocked = events.columns.get("blocked")
    return events if blocked is None else events.where(blocked != BLOCKED_USER)
