"""Detects a table's decimal mark, durations and date order from its values, and checks its ids.

The notation goes into the columns' metadata, where `columns.Field` reads it. The check finds ids
that were damaged by being saved as numbers: 90.0 for 90, or 4.00638E+14.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import InputError
from recsys_spark.tables import numbers, times
from recsys_spark.tables.columns import (
    MALFORMED,
    MIXED,
    ColumnSpec,
    Field,
    folded,
    quoted,
    text_fields,
)
from recsys_spark.tables.listing import file_name, shown

Forms = dict[str, tuple[int, str]]  # for each written form: its count and an example
Probe = tuple[str, Field, Column]  # the name to count under, the field, and its value's form

_NUMBERS = ""  # all number columns are counted together, under a name that no column has
_IDS = "\n"  # likewise for the id columns
_DURATION = "duration"  # a form of the number columns
_SAMPLE_ROWS = 10_000

_ID_FORMS = {
    "whole": r"^-?\d+$",
    "point_zero": r"^-?\d+\.00?$",
    "fraction": r"^-?\d+\.\d*[1-9]\d*$",
    "exponent": r"^-?\d([.,]\d+)?[eE]\+\d\d$",  # without the plus it may be a code or hex
}
_STRAY = 1000  # a form that occurs in fewer than one row in this many is ignored


def with_notation(frame: DataFrame, table: InputTable, key: str, wanted: ColumnSpec) -> DataFrame:
    """Returns the frame with the detected notation in its number and time columns' metadata."""
    counted, timed = text_fields(frame, wanted.numbers), text_fields(frame, wanted.times)
    probes = [(field.name, field, times.classify(field.raw, field.time(None))) for field in timed]
    if not table.decimal:
        probes += [(_NUMBERS, field, _classify_number(field.raw)) for field in counted]
    ids = text_fields(frame, wanted.ids) if table.path and wanted.checks_ids else []
    suspect = _may_be_mangled(ids) if ids else F.lit(False)
    # CSV is scanned anyway, so the id check shares that pass.
    surveyed = bool(ids and probes and ids[0].separator)
    if surveyed:
        probes.append((_IDS, ids[0], F.when(suspect, "suspect")))
    found = _survey(frame, probes, by_file=bool(table.path))
    if found[_IDS] if surveyed else (ids and not frame.where(suspect).isEmpty()):
        check_not_mangled(frame, ids)
    # If `decimal` is configured, the numbers are not scanned, so any counter may hold durations.
    found_durations = [forms.pop(_DURATION, None) for forms in found[_NUMBERS].values()]
    with_durations = (
        set(map(folded, wanted.weighted)) if table.decimal or any(found_durations) else ()
    )
    separators = {field.separator for field in (*counted, *timed)}
    mark = partial(numbers.decimal_mark, semicolons=bool(separators & {";", MIXED}), key=key)
    decimal = table.decimal or _agreed(found[_NUMBERS], mark, MIXED in separators)
    notations: dict[str, dict[str, Any]] = defaultdict(dict)
    for field in counted:
        if decimal:
            notations[field.name]["decimal"] = decimal
        if folded(field.name) in with_durations:
            notations[field.name]["durations"] = True
    for field in timed:
        detect_order = partial(times.detect_order, column=field.name, section=key.split(".")[0])
        if order := _agreed(found[field.name], detect_order, MIXED in separators):
            notations[field.name] = {"order": order}
    columns = (
        F.col(quoted(name)).alias(name, metadata=notations[name])
        if name in notations
        else quoted(name)
        for name in frame.columns
    )
    return frame.select(*columns) if notations else frame


def _classify_number(text: Column) -> Column:
    return F.when(numbers.is_duration(text), _DURATION).otherwise(numbers.classify(text))


def _agreed(
    files: dict[str, Forms], decide: Callable[[Forms], str | None], mixed: bool
) -> str | None:
    """Decides the notation from the forms of all files together.

    A file with ambiguous values is refused if its own values point the other way, or if it cannot
    decide alone and the files have `mixed` separators.
    """
    whole: Forms = {}
    for forms in files.values():
        whole |= {form: (n + whole.get(form, (0,))[0], text) for form, (n, text) in forms.items()}
    answer = decide(whole)
    for file, forms in files.items():
        doubtful = [text for form, (_, text) in forms.items() if form.startswith("either")]
        if doubtful and (mixed or any(not form.startswith("either") for form in forms)):
            try:
                differs = (decide(forms) or ".") != (answer or ".")
            except InputError:
                differs = mixed
            if differs:
                raise InputError(
                    f"{shown(file)} is not written as the other files are, so {doubtful[0]!r} can "
                    "be read in two ways. Save all files alike, or set time_format or decimal."
                )
    return answer


def _survey(frame: DataFrame, probes: list[Probe], by_file: bool) -> dict[str, dict[str, Forms]]:
    """Counts the forms by name and file, collecting a few rows for each file.

    CSV is always scanned. Other tables are scanned only if a sample has an unusual form.
    """
    found: dict[str, dict[str, Forms]] = defaultdict(lambda: defaultdict(dict))
    rows = frame.where(F.col(MALFORMED).isNull())
    is_csv = any(field.separator for _, field, _ in probes)
    if probes and (is_csv or not _unusual(rows.limit(_SAMPLE_ROWS), probes).isEmpty()):
        file = file_name(frame) if by_file else F.lit("")
        groups = _unusual(rows, probes).withColumn("file", file).groupBy("name", "file", "form")
        for name, place, form, count, example in groups.agg(F.count("*"), F.min("value")).collect():
            found[name][place][form] = count, example[:40]
    return found


def _unusual(rows: DataFrame, probes: list[Probe]) -> DataFrame:
    values = (
        F.struct(F.lit(name).alias("name"), form.alias("form"), field.raw.alias("value"))
        for name, field, form in probes
    )
    return rows.select(F.inline(F.array(*values))).dropna(subset="form")


def _may_be_mangled(ids: Sequence[Field]) -> Column:
    """Whether any of the row's ids ends in .0 or has an exponent.

    Substring tests precede the regex: they are cheap, and Parquet runs them on its dictionaries.
    """
    texts = [field.raw for field in ids]
    plain = (
        text.endswith(".0") | text.endswith(".00") | text.contains("E+") | text.contains("e+")
        for text in texts
    )
    exact = (text.rlike(f"{_ID_FORMS['point_zero']}|{_ID_FORMS['exponent']}") for text in texts)
    return reduce(or_, plain) & reduce(or_, exact)


def check_not_mangled(frame: DataFrame, ids: Sequence[Field]) -> None:
    """Refuses ids that a spreadsheet rounded, or that end in .0 in only some files.

    It collects a row for each file, with each column's count of each form.
    """
    counts = (
        F.struct(
            F.count(field.raw).alias("rows"),
            *(F.count_if(field.raw.rlike(form)).alias(name) for name, form in _ID_FORMS.items()),
        )
        for field in ids
    )
    rows = frame.where(F.col(MALFORMED).isNull())
    files = sorted(rows.groupBy(file_name(rows)).agg(*counts).collect())
    for at, field in enumerate(ids, 1):
        _check_column(field.name, {shown(file[0]): file[at] for file in files})


def _check_column(column: str, files: dict[str, Row]) -> None:
    for file, forms in files.items():
        if forms.exponent * _STRAY > forms.rows:
            raise InputError(
                f"{file} has {forms.exponent:,} id(s) in '{column}' that a spreadsheet rounded "
                "to a form like 1.23457E+14. Export it again, with that column as text."
            )
    point_zero = sum(forms.point_zero for forms in files.values())
    if sum(forms.fraction for forms in files.values()) * _STRAY > point_zero:
        return  # ids like versions: 1.0, 1.5, 2
    floats = [file for file, forms in files.items() if forms.point_zero > forms.whole * _STRAY]
    wholes = [file for file, forms in files.items() if forms.whole > forms.point_zero]
    if floats and wholes:
        raise InputError(
            f"{floats[-1]} writes {files[floats[-1]].point_zero:,} id(s) in '{column}' with .0 "
            f"at the end, and {wholes[-1]} doesn't, so their ids would not match. "
            "Export them again, with that column as text or whole numbers."
        )
