"""Parses times written as text or numbers. An unreadable time becomes null."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from recsys_spark.errors import InputError

_NOISE = 100  # a date order that the other outnumbers by this factor is ignored
_TWO_NUMBERS = r"^\s*(\d\d?)([/.-])(\d\d?)[/.-](\d{4}|\d\d)(?!\d)"
_MONTH = r"([A-Za-z]{3})[A-Za-z]*\.?"

_REORDERINGS = {
    # With a short year, 13/03/26 could also begin with the year.
    "day first": [(r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})(?!\d)", "$3-$2-$1")],
    "month first": [
        (r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})(?!\d)", "$3-$1-$2"),
        (r"^(\d\d?)[/.-](\d\d?)[/.-](\d\d)(?!\d)", "20$3-$1-$2"),
    ],
    "no order": [],
}
_TOWARDS_ISO = [
    (r"^(\d{4})[/.年](\d\d?)[/.月](\d\d?)日?", "$1-$2-$3"),
    (rf"^(\d\d?)[ -]{_MONTH}[ -](\d{{4}})(?!\d)", "$3-$2-$1"),
    (rf"^(\d\d?)[ -]{_MONTH}[ -](\d\d)(?![\d:])", "20$3-$2-$1"),
    (rf"^{_MONTH} (\d\d?),? (\d{{4}})(?!\d)", "$3-$1-$2"),
    (r"^(\d{4}-\w+-\d\d?)(?:,?\h+|T)(\d\d?:\d\d)(?![:\d])", "$1 $2:00"),
    (r"^(\d{4}-\w+-\d\d?),?\h+", "$1 "),
    (r"(:\d\d),(\d)", "$1.$2"),
    (r"(?i)\h*([AP]M)$", " $1"),
]
_PATTERNS = ("yyyy-M-d h:mm:ss a", "yyyy-MMM-d[ H:mm:ss]", "yyyy-MMM-d h:mm:ss a")


def by_pattern(text: Column, pattern: str) -> Column:
    return F.try_to_timestamp(F.trim(text), F.lit(pattern))


def plain(text: Column, number: Column) -> Column:
    """Parses ISO 8601, yyyyMMdd[HHmm[ss]], or epoch seconds, milli-, micro- or nanoseconds."""
    seconds = (
        F.when(number >= 1e17, number / 1e9)
        .when(number >= 1e14, number / 1e6)
        .when(number >= 1e11, number / 1e3)
        .otherwise(number)
    )
    # Digit dates win over epoch times: as milliseconds, yyyyMMddHHmm would be in the 1970s.
    in_digits = F.rpad(number.cast("long").cast("string"), 14, "0")
    is_digits = F.lit(False)
    for zeros in (0, 4, 6):
        is_digits |= number.between(19e6 * 10**zeros, 22e6 * 10**zeros)
    return (
        F.when(_starts_as_iso(text), F.try_to_timestamp(text))
        .when(is_digits, by_pattern(in_digits, "yyyyMMddHHmmss"))
        .when(seconds.between(1e8, 1e10), F.timestamp_seconds(seconds))  # 1973 to 2286
    )


def written(text: Column, order: str) -> Column:
    """Parses times such as 13/03/2026 or March 13, 2026. `order` comes from `detect_order`."""
    text = F.trim(text)
    for pattern, replacement in (*_REORDERINGS[order], *_TOWARDS_ISO):
        text = F.regexp_replace(text, pattern, replacement)

    def parse(text: Column) -> Column:
        by_patterns = (by_pattern(text, pattern) for pattern in _PATTERNS)
        return F.coalesce(F.when(_starts_as_iso(text), F.try_to_timestamp(text)), *by_patterns)

    # `transform` runs the rewriting once, rather than once for each pattern.
    return F.transform(F.array(text), parse)[0]


def _starts_as_iso(text: Column) -> Column:
    """Guards Spark's cast, which also accepts a bare year, or a bare time of day as today's."""
    return text.rlike(r"^\s*\d{4}-\d\d?-\d")


def classify(text: Column, plainly_read: Column) -> Column:
    """Classifies a value by its order of day and month. Null if it is empty or `plain` reads it."""
    first, mark, second, year = (F.regexp_extract(text, _TWO_NUMBERS, at) for at in range(1, 5))
    first, second = F.lpad(first, 2, "0"), F.lpad(second, 2, "0")
    months = first.between("01", "12"), second.between("01", "12")
    return F.when(
        plainly_read.isNull() & (F.trim(text) != ""),
        F.when(months[0] & months[1] & (first == second), "same")
        .when(months[0] & months[1], F.when(mark == ".", "either.").otherwise("either"))
        .when(first.between("13", "31") & months[1] & (F.length(year) == 2), "short year")
        .when(first.between("13", "31") & months[1], "day first")
        .when(second.between("13", "31") & months[0], "month first")
        .otherwise("other"),
    )


def detect_order(forms: dict[str, tuple[int, str]], column: str, section: str) -> str | None:
    """Chooses the order of day and month from each form's count and example.

    Returns None if `plain` reads every time, and raises InputError if the order is ambiguous.
    """
    days, months, short = (
        forms.get(name, (0, ""))[0] for name in ("day first", "month first", "short year")
    )
    doubtful = forms.get("either") or forms.get("either.")
    if short * _NOISE > sum(count for count, _ in forms.values()):
        doubt = f"{forms['short year'][1]!r} may begin with its day or with its year"
    elif days > _NOISE * months or ("same" in forms and not (months or doubtful)):
        return "day first"
    elif months > _NOISE * days and "either." not in forms:  # dotted dates are day first
        return "month first"
    elif months:
        other = forms.get("day first") or forms["either."]
        doubt = (
            f"the orders of day and month are mixed: {other[1]!r} and {forms['month first'][1]!r}"
        )
    elif doubtful:
        doubt = f"day and month can't be told apart, as in {doubtful[1]!r}"
    else:
        return "no order" if forms else None
    raise InputError(
        f"In column '{column}', {doubt}. Set {section}.time_format to its pattern, "
        "such as dd/MM/yyyy, dd.MM.yy or MM/dd/yyyy HH:mm."
    )
