"""Parses durations written as text, such as 1:11:01, 1h 11m 1s or PT1H11M1S, into seconds."""

import re
from functools import reduce
from operator import add

from pyspark.sql import Column
from pyspark.sql import functions as F

# Each form has a group for each of _SECONDS, and means the same in Java and in Python.
_FORMS = (
    r"^ *(?:(\d{1,9}) days?,? )?(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d(?:\.\d+)?) *$",
    r"(?i)^(?! *[\d.]+ ?(?-i:M) *$)"  # 5M is five million
    r" *(?:P(?:(\d{1,9})D)?T)?(?=\d)(?:(\d{1,9}(?:\.\d+)?) ?h(?:ours?|rs?)?,? ?)?"
    r"(?:(\d{1,9}(?:\.\d+)?) ?m(?:in(?:ute)?s?)?,? ?)?(?:(\d+(?:\.\d+)?) ?s(?:ec(?:ond)?s?)?)? *$",
)
_SECONDS = 86_400, 3600, 60, 1


def is_duration(text: Column) -> Column:
    """Substring tests precede the expressions, so that plain numbers are passed over quickly."""
    clock, with_units = map(text.rlike, _FORMS)
    return (text.contains(":") & clock) | ((F.substring(text, -1, 1) > "9") & with_units)


def in_seconds(text: Column) -> Column:
    """Null for any other text."""
    return F.coalesce(*(F.when(text.rlike(form), _sum_of_parts(text, form)) for form in _FORMS))


def seconds_of(text: str) -> float | None:
    """As `in_seconds`, for one value of a sample."""
    for form in _FORMS:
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
