"""Finds the type that a SQL condition needs of a text column, in each place where it names one.

It tries a number and a date in that place, and sees which of them Spark's analyser refuses:
`price < 5` takes no date, `year(day)` takes no number, and `code like '0%'` takes both, so it
keeps its text. No trial reads a row.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recsys_spark.engine.spark.frames import analysed
from recsys_spark.ingest.condition_text import ConditionText, Edit, Mention

ISO_DAY = r"^\d{4}-\d\d-\d\d"

_NUMBER = r"[+-]?\d*\.?\d+"
_ANSI = "spark.sql.ansi.enabled"


class Need(Enum):
    NUMBER = auto()
    DATE = auto()
    NUMBER_OR_DATE = auto()  # as in `a < b`, where only the cells can tell


def with_plain_numbers(table: DataFrame, text: ConditionText) -> ConditionText:
    """Turns `> '3'` into `> 3.0`, since text would put 10 before 3, and an integer 4.5 at 4."""
    with _trials(table, text):
        return _with_valid(table, text, _unquoted_numbers(text))


def needed_types(table: DataFrame, text: ConditionText) -> dict[Mention, Need]:
    """Returns the mentions of text columns that must be numbers or dates."""
    with _trials(table, text):
        mentions = _mentions_of_text(table, text)
        typed = _with_valid(table, text, [*_typed_dates(text), *_strict_casts(text)])
        needs = {each: need for each in mentions if (need := _need(table, typed, each))}
        needs |= _joint_needs(table, typed, [each for each in mentions if each not in needs])
        if others := [each for each in mentions if each not in needs]:
            ordered = _with_valid(table, typed, _orderings_as_arithmetic(typed))
            for each in others:
                if _need(table, ordered, each):
                    needs[each] = Need.NUMBER_OR_DATE
    return needs


def _joint_needs(
    table: DataFrame, text: ConditionText, mentions: list[Mention]
) -> dict[Mention, Need]:
    """Handles columns that can only change their type together, as in `greatest(a, b) > 5`."""
    tied = [
        each for each in mentions if not _is_valid(table, text.edited(_as_null(each, "double")))
    ]
    need = _need(table, text, *tied) if len(tied) > 1 else None
    return dict.fromkeys(tied, need) if need else {}


def _need(table: DataFrame, text: ConditionText, *mentions: Mention) -> Need | None:
    def takes(kind: str) -> bool:
        return _is_valid(table, text.edited(*(_as_null(each, kind) for each in mentions)))

    if not takes("double"):
        return Need.DATE if takes("date") else None
    # A date can be added to, and a timestamp can be cast to a number.
    return None if takes("date") and takes("timestamp") else Need.NUMBER


def _mentions_of_text(table: DataFrame, text: ConditionText) -> list[Mention]:
    """Finds the mentions of text columns, ignoring keywords and local names spelt like one."""
    columns = [field.name for field in table.schema if isinstance(field.dataType, StringType)]
    blanks = {each: _as_null(each, "string") for each in text.mentions(columns)}
    blanks = {each: edit for each, edit in blanks.items() if _is_valid(table, text.edited(edit))}

    def needs_its_column(mention: Mention) -> bool:
        alone = text.edited(*(edit for each, edit in blanks.items() if each != mention))
        struct = mention.column.partition(".")[0]
        return not _is_valid(table.drop(mention.column, struct), alone)

    return list(filter(needs_its_column, blanks))


def _as_null(mention: Mention, kind: str) -> Edit:
    return mention.replaced_by(f"cast(null as {kind})")


def _unquoted_numbers(text: ConditionText) -> Iterator[Edit]:
    for ordering in text.orderings():
        for at in text.operands(ordering):
            value = text.literal(at) or ""
            if re.fullmatch(_NUMBER, value) and not text.is_joined(at):
                yield {at: value if "." in value else f"{value}.0"}


def _typed_dates(text: ConditionText) -> Iterator[Edit]:
    for at in range(len(text.tokens)):
        if re.match(ISO_DAY, text.literal(at) or ""):
            yield {at: "cast(null as date)"}


def _strict_casts(text: ConditionText) -> Iterator[Edit]:
    """Makes casts to a time refuse a number, and casts that parse their own text take anything."""
    for at in text.positions("("):
        name, inside = text.word(at - 1), list(text.following(at))
        target = text.word(inside[-1] - 1) if name == "cast" else name
        if target in ("try_cast", "boolean"):
            yield {at: "('' ||"}
        elif name == "cast" and target.startswith("timestamp"):
            yield {inside[-1] - 1: "date"}
        elif re.fullmatch(r"to_date|(to_)?timestamp(_[ln]tz)?", name):
            yield {at - 1: "date"}  # which is not valid with a pattern


def _orderings_as_arithmetic(text: ConditionText) -> Iterator[Edit]:
    """Makes both sides of `a < b` need a number, unless one is text such as 'm' or `a || b`."""
    for ordering in text.orderings():
        sides = text.operands(ordering)
        if not any(text.literal(at) is not None or text.is_joined(at) for at in sides):
            edit = {at: f"{text.word(at)} 1 *" for at in ordering}
            first = sides[0] + 1
            yield edit | {first: f"* 1 {edit.get(first, 'not')}"}


def _with_valid(table: DataFrame, text: ConditionText, edits: Iterable[Edit]) -> ConditionText:
    """Makes each of the edits that leaves the condition valid."""
    for edit in list(edits):
        if _is_valid(table, edited := text.edited(edit)):
            text = edited
    return text


def _is_valid(table: DataFrame, text: ConditionText) -> bool:
    try:
        analysed(table.select(F.expr(str(text))))  # `where` would find a column that was dropped
    except AnalysisException:
        return False
    return True


@contextmanager
def _trials(table: DataFrame, text: ConditionText) -> Iterator[None]:
    """Silences failed trials, and uses ANSI mode's stricter types if the condition meets them."""
    settings = table.sparkSession.conf
    with ExitStack() as undo:
        for logger in _error_loggers():
            undo.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        if str(settings.get(_ANSI)).lower() != "true":
            undo.callback(settings.set, _ANSI, "false")
            settings.set(_ANSI, "true")
            if not _is_valid(table, text):
                settings.set(_ANSI, "false")
        yield


def _error_loggers() -> list[logging.Logger]:
    """Returns the logger to which pyspark 4 writes each analysis error, even a caught one."""
    with suppress(ImportError):
        from pyspark.logger import PySparkLogger

        return [PySparkLogger.getLogger("SQLQueryContextLogger")]
    return []
