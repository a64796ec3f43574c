"""Detects ids that were damaged by being saved as numbers: 90.0 for 90, or 4.00638E+14."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.tables.columns import MALFORMED, Field
from recsys_spark.tables.listing import shown

_FORMS = {
    "whole": r"^-?\d+$",
    "point_zero": r"^-?\d+\.00?$",
    "fraction": r"^-?\d+\.\d*[1-9]\d*$",
    "exponent": r"^-?\d([.,]\d+)?[eE]\+\d\d$",  # without the plus it may be a code or hex
}
_STRAY = 1000  # a form that occurs in fewer than one row in this many is ignored


def may_be_mangled(ids: Sequence[Field]) -> Column:
    """Whether any of the row's ids ends in .0 or has an exponent.

    Substring tests precede the regex: they are cheap, and Parquet runs them on its dictionaries.
    """
    texts = [field.raw for field in ids]
    plain = (
        text.endswith(".0") | text.endswith(".00") | text.contains("E+") | text.contains("e+")
        for text in texts
    )
    exact = (text.rlike(f"{_FORMS['point_zero']}|{_FORMS['exponent']}") for text in texts)
    return reduce(or_, plain) & reduce(or_, exact)


def check_not_mangled(frame: DataFrame, ids: Sequence[Field]) -> None:
    """Refuses ids that a spreadsheet rounded, or that end in .0 in only some files.

    It collects a row for each file, with each column's count of each form.
    """
    counts = (
        F.struct(
            F.count(field.raw).alias("rows"),
            *(F.count_if(field.raw.rlike(form)).alias(name) for name, form in _FORMS.items()),
        )
        for field in ids
    )
    rows = frame.where(F.col(MALFORMED).isNull())
    files = sorted(rows.groupBy(F.input_file_name()).agg(*counts).collect())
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
