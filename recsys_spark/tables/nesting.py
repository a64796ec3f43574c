"""Flattens nested fields into columns with dotted names, and explodes arrays of events."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructType

from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec, folded, quoted
from recsys_spark.tables.several_ids import with_arrays_expanded

Steps = tuple[str, ...]  # the names from a column down to one of its fields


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
    chosen = [node for node in nodes if folded(node.name) in names or _keys_of(node, names)]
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
        for name, key in _keys_of(node, absent).items()
    ]


def _keys_of(node: _Node, names: Iterable[str]) -> dict[str, str]:
    """Maps each of `names` that refers to an entry of this map to the entry's key."""
    if not (isinstance(node.type, MapType) and isinstance(node.type.keyType, StringType)):
        return {}
    start = f"{folded(node.name)}."
    return {name: name.strip()[len(start) :] for name in names if folded(name).startswith(start)}
