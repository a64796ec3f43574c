"""Parses numbers written as text: 1234.5, or a spreadsheet's 1,234.5 and 1.234,5."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from recsys_spark.errors import InputError

_SPACES = " '\u00a0\u202f"
_NOISE = 100  # a decimal mark that the other outnumbers by this factor is ignored


def _grammar(decimal: str) -> str:
    group = ("," if decimal == "." else ".") + _SPACES
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^\s*[+-]?(?=[{decimal}]?\d){whole}([{decimal}]\d+)?([eE][+-]?\d+)?\s*$"


def in_notation(text: Column, decimal: str) -> Column:
    """Parses a number with the given decimal mark. Anything else becomes null."""
    marks, to = (f",{_SPACES}", "") if decimal == "." else (f",.{_SPACES}", ".")
    return F.when(text.rlike(_grammar(decimal)), F.translate(text, marks, to).cast("double"))


def form_of(text: Column) -> Column:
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
