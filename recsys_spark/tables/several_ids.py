"""Gives a row for each id where a cell of a log holds several, as an array or as text."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from statistics import mean

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, StructType

from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field, folded, quoted

_SEPARATORS = ",;| "
_AROUND = " \t\n\"'[]{}"  # what JSON, Python and Postgres write around the ids of a list
_FEWEST_LISTS = 0.2  # of the different cells
_FEWEST_RECURRING = 0.2  # of the lists' first ids


def plain_arrays(schema: StructType) -> list[str]:
    """The columns that are arrays of plain values."""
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
    """Splits the text of each of those columns at its separator."""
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

    The ids of lists also stand alone, or those that begin lists also come later in others, or else
    the lists are long and of codes.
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
