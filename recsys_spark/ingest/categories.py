"""Splits the catalogue's cells of categories into labels.

Brackets mark a list, as in ["A", "B"], {'A', 'B'} or {A,B}. Without them, a comma may separate
categories or be part of a name, and a sample of the cells tells which.
"""

import re
from collections import Counter
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recsys_spark.config.inputs import Catalogue
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import Field, find_columns, quoted
from recsys_spark.tables.id_lists import is_unreadable, require_readable

_CELLS_SAMPLED = 2000
_CHARACTERS_SAMPLED = 1000

# Both Python and Java read these patterns.
_IN_BRACKETS = r"""(?s)^\s*(\[.*\]|\{.*\}|c?\(\s*u?['"].*\)|set\(\))\s*$"""
_TAGGED_NAME = r"""^\s*\[[^\[\]'"]*\]\s*[^\s,\]]"""  # such as [New] Shoes [Sale]
_RECORDS = r"""^\s*\[?\s*\{\s*['"][^'"]*['"]\s*:"""  # such as [{"id": 1, "name": "Drama"}]
_NAME_KEY = r"""['"]name['"]\s*:\s*"""
_QUOTED = r"""u?"(?:[^"\\]++|\\.|"")*+"|u?'(?:[^'\\]++|\\.|'')*+'"""
_ENTITY = r"&#?\w+;"  # HTML's, such as &amp;
_ENDS_AS_PROSE = r",[^,]*(&|\b(and|und|et|y|e|en)\s)[^,]*$"  # such as Home, Garden & DIY

_NULLS = "null", "none", "nan"
_STRAY = 10  # a separator counts only if it is in this many times as many cells as the others
_ENOUGH_CELLS = 3


def read_categories(table: DataFrame, catalogue: Catalogue) -> Column:
    """Returns each row's array of categories. It also checks that every row can be read."""
    assert catalogue.categories
    if (array := as_array(table, catalogue.categories)) is not None:
        require_readable(table, catalogue, "catalogue", Field(table, catalogue.item))
        return array
    field = Field(table, catalogue.categories)
    cells = _checked_sample(table, catalogue, field)
    _require_names(cells, field.name)
    if "separator" in catalogue.model_fields_set:
        return split_at(field.text(), catalogue.separator)
    separators = _detect_separators(cells, field.name)
    return _split_at_any(field.text(), separators)


def _checked_sample(table: DataFrame, catalogue: Catalogue, field: Field) -> list[str]:
    """Returns the commonest distinct cells. The same pass looks for rows that cannot be read."""
    item = Field(table, catalogue.item)
    is_bad = is_unreadable(item).alias("is_bad")
    cell = F.substring(field.text(), 1, _CHARACTERS_SAMPLED).alias("cell")
    is_cut = F.length("cell") == _CHARACTERS_SAMPLED
    counts = table.groupBy(is_bad, cell).count().where(F.col("is_bad") | ~is_cut)
    in_order = counts.orderBy(F.desc("is_bad"), F.desc("count"), F.xxhash64("cell"))
    rows = in_order.limit(_CELLS_SAMPLED).collect()
    if rows and rows[0].is_bad:
        require_readable(table, catalogue, "catalogue", item)
    return [row.cell for row in rows]


def as_array(table: DataFrame, name: str) -> Column | None:
    """Returns an array column as text, or None for a column of plain values."""
    (name,) = find_columns(table.columns, {name: name})
    is_array = isinstance(table.schema[name].dataType, ArrayType)
    return F.col(quoted(name)).cast("array<string>") if is_array else None


def as_labels(labels: Column) -> Column:
    """Returns the labels in lower case, without the empty ones."""
    return F.filter(
        F.transform(labels, lambda each: F.lower(F.trim(each))), lambda each: each != ""
    )


def _detect_separators(cells: Sequence[str], column: str) -> str:
    """Returns the characters that separate categories in these distinct cells."""
    plain = [re.sub(_ENTITY, "&", cell.lower()) for cell in cells if not _is_list(cell)]
    unquoted = [re.sub(_QUOTED, "", cell) for cell in plain]
    counts = Counter(next((mark for mark in "|;," if mark in cell), "") for cell in unquoted)
    marks = "|;" if counts[";"] > _STRAY * counts["|"] else "|"
    has_commas = counts[","] > _STRAY * (counts["|"] + counts[";"])
    return marks + "," if has_commas and _commas_separate(plain, column) else marks


def _require_names(cells: Sequence[str], column: str) -> None:
    """Raises InputError if a cell holds records, and they lack a `name`."""
    for cell in cells:
        if re.match(_RECORDS, cell) and not re.search(_NAME_KEY, cell):
            raise InputError(
                f"catalogue.categories: '{column}' holds records without a name, such as "
                f"{cell[:40]!r}. Make an array of the categories with catalogue.sql."
            )


def split_at(text: Column, separator: str) -> Column:
    """Splits at a configured separator, except for the lists in brackets."""
    is_list = _in_brackets(text)
    if separator.strip() not in (",", ";"):  # [A]|[B] and [A|B] are then split as they are
        is_list &= ~text.contains(separator) | text.rlike(_QUOTED)
    return F.when(is_list, _elements(text)).otherwise(F.split(text, re.escape(separator)))


def _split_at_any(text: Column, separators: str) -> Column:
    """Splits at each of these characters, except inside quotes."""
    parts = F.transform(_tokens(text, separators), _unquoted)
    return F.when(_in_brackets(text), _elements(text)).otherwise(parts)


def _is_list(cell: str) -> bool:
    return bool(re.match(_IN_BRACKETS, cell) and not re.match(_TAGGED_NAME, cell))


def _in_brackets(text: Column) -> Column:
    return text.rlike(_IN_BRACKETS) & ~text.rlike(_TAGGED_NAME)


def _commas_separate(cells: list[str], column: str) -> bool:
    """Whether commas separate categories. A list's parts recur in other cells, unlike a name's."""
    parts = {cell: {part.strip(" '\"") for part in cell.split(",")} - {""} for cell in cells}
    uses = Counter(part for each in parts.values() for part in each)
    with_commas = [cell for cell in parts if "," in cell]
    recurring = [cell for cell in with_commas if any(uses[part] > 1 for part in parts[cell])]
    like_lists = [
        cell
        for cell in recurring
        if all(uses[part] > 1 for part in parts[cell]) or not re.search(_ENDS_AS_PROSE, cell)
    ]
    if not like_lists:
        return False
    if len(like_lists) >= _ENOUGH_CELLS and 2 * len(recurring) > len(with_commas):
        return True
    raise InputError(
        f"catalogue.categories: {like_lists[0][:60]!r} in '{column}' may be one category or "
        "several. Set catalogue.separator to ',' to split at commas, or to '|' to keep them."
    )


def _elements(text: Column) -> Column:
    """Returns a bracketed list's elements at any depth, or the `name` of each of its records."""
    names = F.regexp_extract_all(text, F.lit(f"{_NAME_KEY}({_QUOTED})"))
    inside = F.regexp_replace(text, r"(?s)^\s*(?:c|set)?\((.*)\)\s*$", "$1")
    elements = F.filter(
        _tokens(inside, r",;|\[\]{}"), lambda each: ~F.lower(F.trim(each)).isin(*_NULLS)
    )
    return F.transform(F.when(text.rlike(_RECORDS), names).otherwise(elements), _unquoted)


def _tokens(text: Column, marks: str) -> Column:
    """Splits at the marks, and between quoted strings, which NumPy separates only by spaces."""
    quoted = rf"""(?:{_QUOTED})(?=\s*(?:[{marks}'"]|$))"""
    bare = rf"(?!\s)(?:{_ENTITY}|[^{marks}])++"
    return F.regexp_extract_all(text, F.lit(f"({quoted}|{bare})"))


def _unquoted(token: Column) -> Column:
    """Removes a token's quotes and escapes. Spark's JSON parser takes either kind of quote."""
    string = F.regexp_replace(token, "^u", "")
    parsed = F.get_json_object(F.concat(F.lit("["), string, F.lit("]")), "$[0]")
    inside = F.regexp_replace(string, r"(?s)^.(.*).$", "$1")
    value = F.coalesce(F.when(token.contains("\\"), parsed), inside)
    return F.when(token.rlike(f"^(?:{_QUOTED})$"), value).otherwise(token)
