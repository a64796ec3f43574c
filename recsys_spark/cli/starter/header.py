"""Detects a file without a header. Its first row holds ids, so that row is never shown."""

import re
from collections.abc import Sequence

from recsys_spark.cli.starter.profiles import ENOUGH_ROWS, Profile
from recsys_spark.cli.starter.questions import Answer, Question, setting
from recsys_spark.cli.starter.words import weight_of_kind

_NUMBER_OR_ADDRESS = r"[+-]?\d[\d.,:/ TZ+-]*|\S+@\S+"


def lacks_header(columns: Sequence[Profile], has_id_name: bool) -> bool:
    """Whether the column names look like a row of data.

    One such name is enough, unless another reads as an id's name, such as "book". Then most names
    must look like data.
    """
    forms = {re.sub(r"\d+$", "#", column.name) for column in columns}
    numbers = [re.sub(r"^\D*", "", column.name) for column in columns]
    counted = ([str(at + first) for at in range(len(columns))] for first in (0, 1))
    if len(forms) == 1 and numbers in counted and (forms != {"#"} or numbers[0] == "0"):
        return False  # c1, c2, c3, or 0, 1, 2 as pandas writes them
    return sum(map(_is_own_value, columns)) > has_id_name * len(columns) / 2


def _is_own_value(column: Profile) -> bool:
    """Whether the column's name looks like one of its values."""
    name = re.sub(r"_c\d+$", "", column.name)  # the reader adds this suffix to a repeated name
    if re.fullmatch(_NUMBER_OR_ADDRESS, name) or name.lower() in column.levels:
        return True
    if not re.search(r"\d", name) or column.values.empty:
        return False
    same_form = column.values.str.replace(r"\d+", "0", regex=True) == re.sub(r"\d+", "0", name)
    same_length = (column.values.str.len() == len(name)) & (len(name) >= 10)
    return (same_form | same_length).mean() > 0.5


def ask_for_names(columns: Sequence[Profile]) -> Question:
    if len(columns) == 1:
        return Question(
            "Each row was read as one field. What separates the fields?",
            [Answer(setting("source.delimiter", "CHARACTER"))],
        )
    names: list[str] = []
    for at, column in enumerate(columns, 1):
        likely = (name for name in _likely_names(column) if name not in names)
        names.append(next(likely, f"c{at}"))
    return Question(
        f"The file has no header. What are its {len(columns)} columns, in order?",
        [Answer(setting("source.columns", f"[{', '.join(names)}]"), "a guess: check each name")],
    )


def _likely_names(column: Profile) -> list[str]:
    """Suggests names for a column. Whether numbers are stars or counts is asked separately."""
    if column.is_time:
        return ["time"]
    if column.has_few_values and any(weight_of_kind(kind) for kind in column.levels):
        return ["event"]
    too_few = column.rows >= ENOUGH_ROWS and column.is_scale
    return [] if too_few or column.is_constant else ["user", "item"]
