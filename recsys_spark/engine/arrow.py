"""Converts whole columns between Arrow and NumPy, and has the operations that Arrow lacks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.errors import InputError
from recsys_spark.kernels.arrays import Floats, Ints, Longs

_BYTES_PER_TABLE = 2**28  # for rows with long ids
_TYPES = {
    "tinyint": pa.int8(),
    "int": pa.int32(),
    "long": pa.int64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}
_JOINS = {"left": "left outer", "full": "full outer", "semi": "left semi", "anti": "left anti"}


def parse_schema(schema: pa.Schema | str) -> pa.Schema:
    """Reads text such as "user string, scores array<float>", with SQL's names of the types."""
    if isinstance(schema, pa.Schema):
        return schema
    return pa.schema([(name, _type(kind)) for name, kind in map(str.split, schema.split(","))])


def _type(name: str) -> pa.DataType:
    if name.startswith("array<"):
        return pa.list_(_type(name.removeprefix("array<").removesuffix(">")))
    return _TYPES[name] if name in _TYPES else pa.type_for_alias(name)


def cast_all(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> list[pa.RecordBatch]:
    return [batch if batch.schema == schema else batch.cast(schema) for batch in batches]


def select(rows: Any, names: Sequence[str], renamed: dict[str, str]) -> Any:
    """As `Table.select`, for an Arrow table or batch."""
    return rows.select([*names, *renamed.values()]).rename_columns([*names, *renamed])


def with_columns(rows: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    """Adds these columns, or replaces those of the same names."""
    return pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | columns)


def within(column: str, low: Any, high: Any) -> pc.Expression:
    """The condition of `Table.where`."""
    test = pc.field(column).is_valid()
    test = test if low is None else test & (pc.field(column) >= low)
    return test if high is None else test & (pc.field(column) <= high)


def join(left: pa.Table, right: pa.Table, keys: list[str], how: str) -> pa.Table:
    """As `Table.join`, in the order of `left`. Arrow's own join cannot carry list columns."""
    types = right.select(keys).schema
    own = left.select(keys).cast(types).append_column("_left", pa.array(np.arange(len(left))))
    theirs = right.select(keys).append_column("_right", pa.array(np.arange(len(right))))
    pairs = own.join(theirs, keys, join_type=_JOINS.get(how, how), use_threads=False)
    pairs = pairs.sort_by("_left")
    rows = left.take(pairs["_left"])
    if how in ("semi", "anti"):
        return rows
    columns = {name: (pairs if name in keys else rows)[name] for name in left.column_names}
    added = right.drop_columns(keys)
    return pa.table(
        columns | {name: added[name].take(pairs["_right"]) for name in added.column_names}
    )


def explode(rows: pa.RecordBatch, name: str) -> pa.RecordBatch:
    """Returns a row for each entry of a list column. A struct's fields become columns."""
    entries, owners = rows[name].flatten(), pc.list_parent_indices(rows[name])
    is_struct = pa.types.is_struct(entries.type)
    names = [field.name for field in entries.type] if is_struct else [name]
    columns = dict(zip(names, entries.flatten() if is_struct else [entries], strict=True))
    return with_columns(rows.drop_columns(name).take(owners), **columns)


def field_lists(lists: pa.Array, name: str) -> pa.Array:
    """Turns lists of structs into lists of their field `name`."""
    return to_lists(list_indptr(lists), pc.struct_field(lists.flatten(), name))


def to_numpy(column: pa.Array) -> Any:
    """Also converts text, flags and nulls, which takes a copy."""
    return column.to_numpy(zero_copy_only=False)


def in_tables(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.Table]:
    """Gathers batches into tables of about so many rows."""
    waiting, rows, size = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= most_rows or size >= _BYTES_PER_TABLE:
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(waiting)


def one_batch(table: pa.Table) -> pa.RecordBatch:
    try:  # the table's own combine_chunks would quietly leave a long column in pieces
        columns = [column.combine_chunks() for column in table.columns]
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        raise InputError(
            f"{table.num_rows:,} rows of {', '.join(table.column_names)} are needed on the driver, "
            "and a column of them is over Arrow's limit of 2 GiB. "
            "Keep fewer items with filters.min_users_per_item, or use shorter ids."
        ) from None
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def text_at(ids: pa.Array, positions: Ints) -> pa.DictionaryArray:
    """Returns `ids.take(positions)` as a dictionary array, which Parquet stores as it is.

    Of many ids, the dictionary keeps only those that are used.
    """
    if len(ids) > len(positions) // 8:
        is_used = np.bincount(positions, minlength=len(ids)) > 0
        ids, positions = ids.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[positions]
    return pa.DictionaryArray.from_arrays(positions, ids, safe=False)


def to_matrix(lists: Any, width: int) -> Floats:
    """Lists of one length as a matrix. A null list is a row of zeros."""
    matrix = np.zeros((len(lists), width), np.float32)
    present = lists.is_valid().to_numpy(zero_copy_only=False)
    matrix[present] = lists.flatten().to_numpy().reshape(-1, width)
    return matrix


def list_lengths(lists: Any) -> Any:
    """The length of each list, with 0 for a null one."""
    return lists.value_lengths().fill_null(0).to_numpy()


def list_indptr(lists: Any) -> Longs:
    """The indptr of the lists' flattened values. A null list is empty."""
    return np.concatenate([[0], np.cumsum(list_lengths(lists))])


def to_lists(indptr: Longs, values: Any) -> Any:
    """List u is `values[indptr[u]:indptr[u + 1]]`."""
    return pa.ListArray.from_arrays(pa.array(indptr, pa.int32()), values)


def rows_as_lists(matrix: Floats) -> Any:
    """The reverse of `to_matrix`."""
    return to_lists(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.reshape(-1))


def pack_cells(indptr: Longs, values: Any) -> Any:
    """As `to_lists`, with each list as bytes, which Spark moves in one copy."""
    offsets = (indptr * values.itemsize).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(indptr) - 1, buffers)


def unpack_cells(cells: Any, kind: Any) -> tuple[Longs, Any]:
    """The reverse of `pack_cells`."""
    cells = cells.cast(pa.large_binary())
    _, offsets, data = cells.buffers()
    indptr = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    values = np.frombuffer(data or b"", np.uint8)[indptr[0] : indptr[-1]].view(kind)
    return (indptr - indptr[0]) // values.itemsize, values
