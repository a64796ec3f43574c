"""Finds a delimited file's header and separator, from its first lines and the names wanted."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import folded

SEPARATORS = (",", ";", "\t", "|", "::", "\x01")  # the last is Hive's
MARK = "\x1f"  # stands in for the separator where that must be one character

_ROWS = 100

Row = tuple[str, ...]


class Layout(NamedTuple):
    separator: str
    names: Row
    spaced: bool  # the header is written "user, item", so those spaces are no part of an id


class Head(NamedTuple):
    layout: Layout
    top: list[Row]  # the rows that are no data: titles, and then the header


def read_head(text: str, wanted: set[str], columns: Sequence[str] | None, file: str) -> Head:
    """Without names to look for, the header is the first full row of the commonest length."""
    readings = {separator: list(_rows(text, separator)) for separator in SEPARATORS}
    if columns:
        return _without_header(readings, tuple(columns), file)

    lengths = {separator: Counter(map(len, rows)) for separator, rows in readings.items()}

    def merit(separator: str, at: int) -> tuple[int, bool, int, int]:
        row = readings[separator][at]
        found = len(wanted & {folded(cell.strip(' "')) for cell in row})
        usual = len(row) == lengths[separator].most_common(1)[0][0] > 1
        likely = found == len(wanted) > 0 or (usual and sum(map(bool, row)) > len(row) / 2)
        return found, likely, -at, len(row)

    places = [(separator, at) for separator, rows in readings.items() for at in range(len(rows))]
    if not places:
        return Head(Layout(",", (), False), [])
    separator, at = max(places, key=lambda place: merit(*place))
    header = readings[separator][at]
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    *titles, header = islice(_rows(text, separator, spaced), at + 1)
    if rows := [row for row in titles if len(row) == len(header) > 1 and all(row)]:
        raise InputError(
            f"{file} has a full row above its header, starting with {rows[0][0][:40]!r}. "
            "Move it below the header if it is data, and otherwise remove it."
        )
    return Head(Layout(separator, tuple(map(str.strip, header)), spaced), [*titles, header])


def _without_header(readings: dict[str, list[Row]], columns: Row, file: str) -> Head:
    fitting = {
        separator: sum(len(row) == len(columns) for row in rows)
        for separator, rows in readings.items()
    }
    separator = max(fitting, key=fitting.__getitem__)
    if not fitting[separator] and readings[separator]:
        raise InputError(
            f"No separator gives {file} the {len(columns)} fields that `columns` names."
        )
    first = readings[separator][:1]
    header = [row for row in first if set(map(folded, row)) == set(map(folded, columns))]
    names = tuple(map(str.strip, header[0])) if header else columns  # it has one after all
    return Head(Layout(separator, names, False), header)


def _rows(text: str, separator: str, spaced: bool = False) -> Iterator[Row]:
    lines = io.StringIO(text.replace(separator, MARK), newline=None)
    rows = (row for row in csv.reader(lines, delimiter=MARK, skipinitialspace=spaced) if row)
    with suppress(csv.Error):
        for row in islice(rows, _ROWS):
            yield tuple(cell.replace(MARK, separator) for cell in row)
