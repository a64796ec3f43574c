"""Detects a table's decimal mark, durations and date order from its values, and checks its ids.

The results go into the columns' metadata, where `columns.Field` reads them.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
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
from recsys_spark.tables.listing import shown
from recsys_spark.tables.mangled_ids import check_not_mangled, may_be_mangled

Forms = dict[str, tuple[int, str]]  # for each written form: its count and an example
Probe = tuple[str, Field, Column]  # the name to count under, the field, and its value's form

_NUMBERS = ""  # all number columns are counted together, under a name that no column has
_IDS = "\n"  # likewise for the id columns
_DURATION = "duration"  # a form of the number columns
_SAMPLE_ROWS = 10_000


def with_notation(frame: DataFrame, table: InputTable, key: str, wanted: ColumnSpec) -> DataFrame:
    """Returns the frame with the detected notation in its number and time columns' metadata."""
    counted, timed = text_fields(frame, wanted.numbers), text_fields(frame, wanted.times)
    probes = [(field.name, field, times.classify(field.raw, field.time(None))) for field in timed]
    if not table.decimal:
        probes += [(_NUMBERS, field, _classify_number(field.raw)) for field in counted]
    ids = text_fields(frame, wanted.ids) if table.path and wanted.checks_ids else []
    suspect = may_be_mangled(ids) if ids else F.lit(False)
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
        file = F.input_file_name() if by_file else F.lit("")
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
