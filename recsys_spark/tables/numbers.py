"""Parses numbers and durations that are written as text.

A number may be 1234.5, or a spreadsheet's 1,234.5 or 1.234,5. A duration may be 1:11:01, 1h 11m 1s
or PT1H11M1S, and becomes a number of seconds.
"""

import re
from functools import reduce
from operator import add

from pyspark.sql import Column
from pyspark.sql import functions as F

from recsys_spark.errors import InputError

_SPACES = " '\u00a0\u202f"
_NOISE = 100  # a decimal mark that the other outnumbers by this factor is ignored

# Each form has a group for each of _SECONDS, and means the same in Java and in Python.
_DURATIONS = (
    r"^ *(?:(\d{1,9}) days?,? )?(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d(?:\.\d+)?) *$",
    r"(?i)^(?! *[\d.]+ ?(?-i:M) *$)"  # 5M is five million
    r" *(?:P(?:(\d{1,9})D)?T)?(?=\d)(?:(\d{1,9}(?:\.\d+)?) ?h(?:ours?|rs?)?,? ?)?"
    r"(?:(\d{1,9}(?:\.\d+)?) ?m(?:in(?:ute)?s?)?,? ?)?(?:(\d+(?:\.\d+)?) ?s(?:ec(?:ond)?s?)?)? *$",
)
_SECONDS = 86_400, 3600, 60, 1


def _grammar(decimal: str) -> str:
    group = ("," if decimal == "." else ".") + _SPACES
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^\s*[+-]?(?=[{decimal}]?\d){whole}([{decimal}]\d+)?([eE][+-]?\d+)?\s*$"


def in_notation(text: Column, decimal: str) -> Column:
    """Parses a number with the given decimal mark. Anything else becomes null."""
    marks, to = (f",{_SPACES}", "") if decimal == "." else (f",.{_SPACES}", ".")
    return F.when(text.rlike(_grammar(decimal)), F.translate(text, marks, to).cast("double"))


def classify(text: Column) -> Column:
    """Classifies a value by its possible decimal marks. Null for plain digits and non-numbers."""
    point, comma = text.rlike(_grammar(".")), text.rlike(_grammar(","))
    return F.when(
        (F.octet_length(text) > 2) & text.rlike(rf"\d[.,{_SPACES}]\d"),
        F.when(point & comma & text.contains(","), "either,")
        .when(point & comma & text.contains("."), "either.")
        .when(
            point & text.rlike(rf"\d[,{_SPACES}]\d"), F.when(comma, "spaced").otherwise("grouped")
        )
        .when(point, "point")
        .when(comma, "comma"),
    )


def decimal_mark(forms: dict[str, tuple[int, str]], semicolons: bool, key: str) -> str | None:
    """Chooses the decimal mark from each form's count and example. None if a plain cast will do."""
    point, grouped, comma = (forms.get(name, (0, ""))[0] for name in ("point", "grouped", "comma"))
    point += grouped
    doubtful = forms.get("either,") or forms.get("either.")
    # Semicolon files come from locales with a decimal comma, where 1.234 may mean 1234.
    if set(forms) <= {"point", "either."} and (point or not (doubtful and semicolons)):
        return None
    if point > _NOISE * comma:
        return "."
    if comma > _NOISE * point or not doubtful:
        return ","
    raise InputError(
        f"{key}: nothing settles whether {doubtful[1]!r} has decimals or thousands. "
        f"Set {key}.decimal to ',' or '.', whichever marks decimals."
    )


def is_duration(text: Column) -> Column:
    """Whether the text is a duration. Cheap substring tests skip plain numbers first."""
    clock, with_units = map(text.rlike, _DURATIONS)
    return (text.contains(":") & clock) | ((F.substring(text, -1, 1) > "9") & with_units)


def in_seconds(text: Column) -> Column:
    """Parses a duration into seconds. Any other text becomes null."""
    return F.coalesce(*(F.when(text.rlike(form), _sum_of_parts(text, form)) for form in _DURATIONS))


def parse_seconds(text: str) -> float | None:
    """Does in Python what `in_seconds` does in Spark, for one value of a sample."""
    for form in _DURATIONS:
        if found := re.match(form, text, re.ASCII):
            parts = zip(found.groups("0"), _SECONDS, strict=True)
            return sum(float(part) * seconds for part, seconds in parts)
    return None


def _sum_of_parts(text: Column, form: str) -> Column:
    parts = (
        F.concat(F.lit("0"), F.regexp_extract(text, form, group)).cast("double") * seconds
        for group, seconds in enumerate(_SECONDS, 1)
    )
    return reduce(add, parts)
