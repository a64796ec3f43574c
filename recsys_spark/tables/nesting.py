"""Flattens nested data: fields become columns with dotted names, and lists become rows.

A list is an array of events, an array of ids, or text that holds several ids.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_
from statistics import mean
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, DataType, MapType, StringType, StructType

from recsys_spark.errors import InputError
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field, folded, quoted

Steps = tuple[str, ...]  # the names from a column down to one of its fields

_SEPARATORS = ",;| "
_AROUND = " \t\n\"'[]{}"  # what JSON, Python and Postgres write around the ids of a list
_FEWEST_LISTS = 0.2  # the share of distinct cells that must be lists
_FEWEST_RECURRING = 0.2  # the share of lists whose first id must come later in some list


class _Node(NamedTuple):
    """A column, or a field at any depth."""

    steps: Steps
    type: DataType
    arrays: tuple[Steps, ...]  # the arrays of structs that it lies in, outermost first

    @property
    def name(self) -> str:
        return ".".join(self.steps)

    @property
    def sql(self) -> str:
        return ".".join(map(quoted, self.steps))


def names_in(schema: StructType) -> list[str]:
    """Returns the dotted name of every column and nested field that a config may refer to."""
    return [node.name for node in _named(schema)]


def flattened(frame: DataFrame, wanted: ColumnSpec) -> DataFrame:
    """Adds a column for each nested field, and explodes the array that holds the wanted ones.

    Structs are kept for use in `where`, and an exploded array becomes its element's struct. If
    `wanted` names no column, structs are dropped, and an array is exploded if it is the only one.
    """
    nodes = _named(frame.schema)
    arrays = _arrays_to_expand(nodes, wanted)
    for steps in arrays:
        frame = _expanded(frame, steps)
    reached = [node for node in nodes if set(node.arrays) <= set(arrays)]
    columns = [
        f"{node.sql} AS {quoted(node.name)}"
        for node in reached
        if len(node.steps) > 1 and not (isinstance(node.type, StructType) or node.steps in arrays)
    ]
    columns += _map_entries(reached, wanted.columns.values())
    if not columns:
        return with_arrays_expanded(frame, wanted)
    structs = [field.name for field in frame.schema if isinstance(field.dataType, StructType)]
    frame = frame.selectExpr("*", *columns)
    return with_arrays_expanded(frame, wanted) if wanted.columns else frame.drop(*structs)


def _named(schema: StructType) -> list[_Node]:
    """Lists the columns and nested fields. A column with a dot in its name hides that field."""
    own = set(map(folded, schema.names))
    return [node for node in _walk(schema) if len(node.steps) == 1 or folded(node.name) not in own]


def _walk(struct: StructType, above: Steps = (), arrays: tuple[Steps, ...] = ()) -> Iterator[_Node]:
    for field in struct:
        steps, kind = (*above, field.name), field.dataType
        yield _Node(steps, kind, arrays)
        if isinstance(kind, StructType):
            yield from _walk(kind, steps, arrays)
        elif isinstance(kind, ArrayType) and isinstance(kind.elementType, StructType):
            yield from _walk(kind.elementType, steps, (*arrays, steps))


def _arrays_to_expand(nodes: list[_Node], wanted: ColumnSpec) -> tuple[Steps, ...]:
    """Returns the array to explode and the arrays that enclose it, outermost first."""
    if not wanted.columns:
        outermost = {node.arrays[:1] for node in nodes if node.arrays}
        return outermost.pop() if len(outermost) == 1 else ()
    names = set(map(folded, wanted.columns.values()))
    chosen = [node for node in nodes if folded(node.name) in names or _map_keys(node, names)]
    if not chosen:
        return ()
    deepest = max(chosen, key=lambda node: len(node.arrays))
    for node in chosen:
        if not set(node.arrays) <= set(deepest.arrays):
            raise InputError(
                f"'{deepest.name}' and '{node.name}' are in different arrays, so they don't make "
                "one row. Name fields of one array, or join the arrays in `sql`."
            )
    return deepest.arrays


def _expanded(frame: DataFrame, steps: Steps) -> DataFrame:
    """Explodes an array. Rows without elements are kept, so a malformed line is still counted."""
    column, *inside = map(quoted, steps)
    element = F.explode_outer(F.col(".".join([column, *inside])))
    if not inside:
        return frame.withColumn(steps[0], element)
    replaced = F.col(column).withField(".".join(inside), F.col("_element"))
    return frame.withColumn("_element", element).withColumn(steps[0], replaced).drop("_element")


def _map_entries(nodes: list[_Node], names: Iterable[str]) -> list[str]:
    """Returns SQL that selects the map entries in `names`. A map's keys are not in the schema."""
    absent = {name for name in names if folded(name) not in {folded(node.name) for node in nodes}}
    return [
        f"try_element_at({node.sql}, string(X'{key.encode().hex()}')) AS {quoted(name)}"
        for node in nodes
        for name, key in _map_keys(node, absent).items()
    ]


def _map_keys(node: _Node, names: Iterable[str]) -> dict[str, str]:
    """Maps each of `names` that refers to an entry of this map to the entry's key."""
    if not (isinstance(node.type, MapType) and isinstance(node.type.keyType, StringType)):
        return {}
    start = f"{folded(node.name)}."
    return {name: name.strip()[len(start) :] for name in names if folded(name).startswith(start)}


def plain_arrays(schema: StructType) -> list[str]:
    """Returns the columns that are arrays of plain values."""
    return [
        field.name
        for field in schema
        if isinstance(field.dataType, ArrayType)
        and isinstance(field.dataType.elementType, AtomicType)
    ]


def with_arrays_expanded(frame: DataFrame, wanted: ColumnSpec) -> DataFrame:
    """Explodes an array of ids, and in step with it any other wanted array, such as their times.

    A row whose arrays differ in length is malformed. One whose arrays are empty is kept.
    """
    names = set(map(folded, wanted.columns.values()))
    arrays = [name for name in plain_arrays(frame.schema) if folded(name) in names]
    if not set(map(folded, arrays)) & set(map(folded, wanted.expanded)):
        return frame
    cells = [F.col(quoted(name)) for name in arrays]
    if len(arrays) > 1:
        first, *others = (F.coalesce(F.array_size(cell), F.lit(0)) for cell in cells)
        is_uneven = reduce(or_, (size != first for size in others))
        so_far = F.col(MALFORMED) if MALFORMED in frame.columns else None
        frame = frame.withColumn(MALFORMED, F.when(is_uneven, "uneven arrays").otherwise(so_far))
    zipped = F.arrays_zip(*(cell.alias(f"at{at}") for at, cell in enumerate(cells)))
    elements = {name: F.col(f"_elements.at{at}") for at, name in enumerate(arrays)}
    frame = frame.withColumn("_elements", F.explode_outer(zipped))
    return frame.withColumns(elements).drop("_elements")


def with_text_split(frame: DataFrame, separators: Mapping[str, str]) -> DataFrame:
    """Gives a row for each id in the text columns that `separators` names."""
    for name, separator in separators.items():
        if (field := Field(frame, name)).is_text:
            parts = F.array_remove(F.split(field.raw, re.escape(separator)), "")
            part = F.btrim(F.col("_part"), F.lit(_AROUND))
            metadata = frame.schema[field.name].metadata
            frame = frame.withColumn("_part", F.explode_outer(parts)).withColumn(field.name, part)
            frame = frame.drop("_part").withMetadata(field.name, metadata)
    return frame


def separator_in(cells: Iterable[str]) -> str | None:
    """Returns what separates the ids in a sample of cells, or None if each cell is one id."""
    distinct = set(cells)
    return next((each for each in _SEPARATORS if _are_lists(distinct, each)), None)


def _are_lists(cells: set[str], separator: str) -> bool:
    """Tells lists from titles, and from ids of several parts such as `shirt|red`.

    Cells are lists if their parts also occur alone, if their first parts also occur later in other
    cells, or if they are long sequences of codes.
    """
    parts = ([part.strip(_AROUND) for part in cell.split(separator)] for cell in cells)
    split = [[*filter(None, each)] for each in parts]
    lists = [ids for ids in split if len(ids) > 1]
    lengths, alone = {len(ids) for ids in split}, {ids[0] for ids in split if len(ids) == 1}
    if separator != " " and sum(map(alone.issuperset, lists)) > max(2, len(lists) / 2):
        return True
    if len(lists) < max(3, _FEWEST_LISTS * len(split)) or lengths == {2}:
        return False
    are_codes = mean(bool(re.fullmatch(r"\S*\d\S*", each)) for ids in lists for each in ids) > 0.9
    later = {each for ids in lists for each in ids[1:]}
    recur = mean(ids[0] in later for ids in lists) >= _FEWEST_RECURRING
    if are_codes:
        return recur or (len(lengths) > 2 and mean(map(len, lists)) >= 3)
    return recur and separator != " " and len(later) <= len(lists)
