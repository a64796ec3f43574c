"""Numbers as text: 1234.5, or as a spreadsheet writes them, 1,234.5 and 1.234,5."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from recsys_spark.errors import InputError

_SPACES = " '\u00a0\u202f"
_NOISE = 100  # a form that the other outnumbers by this much is a stray row


def _grammar(decimal: str) -> str:
    group = ("," if decimal == "." else ".") + _SPACES
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"^\s*[+-]?(?=[{decimal}]?\d){whole}([{decimal}]\d+)?([eE][+-]?\d+)?\s*$"


def in_notation(text: Column, decimal: str) -> Column:
    """Null unless the text is a number with that decimal mark."""
    marks, to = (f",{_SPACES}", "") if decimal == "." else (f",.{_SPACES}", ".")
    return F.when(text.rlike(_grammar(decimal)), F.translate(text, marks, to).cast("double"))


def form_of(text: Column) -> Column:
    """Which decimal mark the value can have, or null if it is only digits or no number."""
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
    """From the count and an example of each form. None if a plain cast reads them all."""
    point, grouped, comma = (forms.get(name, (0, ""))[0] for name in ("point", "grouped", "comma"))
    point += grouped
    doubtful = forms.get("either,") or forms.get("either.")
    # Files get semicolons where the comma is the decimal mark, so there 1.234 may be a thousand.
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
