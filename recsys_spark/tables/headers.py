"""Detects a delimited file's header and separator from its first lines."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import folded

SEPARATORS = (",", ";", "\t", "|", "::", "\x01")  # the last is Hive's
MARK = "\x1f"  # stands in for the separator where that must be one character

_ROWS = 100
_ALIKE = 0.8  # the share of rows that must have the same length for a space to be the separator

Fields = tuple[str, ...]


class CsvLayout(NamedTuple):
    separator: str
    names: Fields
    spaced: bool  # the header is written "user, item", so spaces after separators are dropped


class Head(NamedTuple):
    layout: CsvLayout
    top: list[Fields]  # the leading rows that are not data: any titles, then the header


def read_head(text: str, wanted: set[str], table: InputTable, file: str) -> Head:
    """Finds the separator and the header row that match the most `wanted` column names.

    With no names to look for, the header is the first mostly filled row of the commonest length.
    """
    readings = _readings(text, table.delimiter)
    if table.columns:
        return _without_header(readings, tuple(table.columns), file)

    lengths = {separator: Counter(map(len, rows)) for separator, rows in readings.items()}

    def score(separator: str, at: int) -> tuple[int, bool, int, int]:
        row = readings[separator][at]
        found = len(wanted & {folded(cell.strip(' "')) for cell in row})
        usual = len(row) == lengths[separator].most_common(1)[0][0] > 1
        likely = found == len(wanted) > 0 or (usual and sum(map(bool, row)) > len(row) / 2)
        return found, likely, -at, len(row)

    places = [(separator, at) for separator, rows in readings.items() for at in range(len(rows))]
    if not places:
        return Head(CsvLayout(",", (), False), [])
    separator, at = max(places, key=lambda place: score(*place))
    header = readings[separator][at]
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    *titles, header = islice(_rows(text, separator, spaced), at + 1)
    if rows := [row for row in titles if len(row) == len(header) > 1 and all(row)]:
        raise InputError(
            f"{file} has a full row above its header ({len(rows)} in all). "
            "Move it below the header if it is data, and otherwise remove it."
        )
    return Head(CsvLayout(separator, tuple(map(str.strip, header)), spaced), [*titles, header])


def _readings(text: str, delimiter: str | None) -> dict[str, list[Fields]]:
    """Parses the first rows with each possible separator.

    Values hold spaces too, so a space is a candidate only if nothing else splits the rows, and it
    gives nearly all of them the same number of fields.
    """
    if delimiter:
        delimiter = delimiter.replace("\\t", "\t")
        return {delimiter: list(_rows(text, delimiter))}
    readings = {separator: list(_rows(text, separator)) for separator in SEPARATORS}
    by_spaces = list(_rows(text, " "))
    if by_spaces and all(_usual_length(rows)[0] <= 1 for rows in readings.values()):
        length, rows = _usual_length(by_spaces)
        if length > 1 and rows >= _ALIKE * len(by_spaces):
            readings[" "] = by_spaces
    return readings


def _usual_length(rows: list[Fields]) -> tuple[int, int]:
    """Returns the commonest number of fields, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda each: each[::-1], default=(0, 0))


def _without_header(readings: dict[str, list[Fields]], columns: Fields, file: str) -> Head:
    fitting = {
        separator: sum(len(row) == len(columns) for row in rows)
        for separator, rows in readings.items()
    }
    separator = max(fitting, key=fitting.__getitem__)
    if not fitting[separator] and readings[separator]:
        raise InputError(
            f"No separator gives {file} the {len(columns)} fields that `columns` names. "
            "Correct `columns`, or set `delimiter`."
        )
    first = readings[separator][:1]
    header = [row for row in first if set(map(folded, row)) == set(map(folded, columns))]
    # The file has a header after all.
    names = tuple(map(str.strip, header[0])) if header else columns
    return Head(CsvLayout(separator, names, False), header)


def _rows(text: str, separator: str, spaced: bool = False) -> Iterator[Fields]:
    lines = io.StringIO(text.replace(separator, MARK), newline=None)
    rows = (row for row in csv.reader(lines, delimiter=MARK, skipinitialspace=spaced) if row)
    with suppress(csv.Error):
        for row in islice(rows, _ROWS):
            yield tuple(cell.replace(MARK, separator) for cell in row)
