"""Gives each column of a sample a role, lists it as unused, or asks about it."""

import re
from collections.abc import Sequence

from recsys_spark.cli.starter import days, ids
from recsys_spark.cli.starter.draft import Answer, ConfigDraft, InitQuestion, OpenQuestions, setting
from recsys_spark.cli.starter.profiles import ENOUGH_ROWS, Profile, TableSample, named
from recsys_spark.cli.starter.ratings import guess_ratings
from recsys_spark.cli.starter.signals import Signal, classify_column, is_attribute
from recsys_spark.cli.starter.words import kind_weight
from recsys_spark.errors import ConfigError, suggest

_ROLES = ("user", "item")

_NUMBER_OR_ADDRESS = r"[+-]?\d[\d.,:/ TZ+-]*|\S+@\S+"


def guess_config(draft: ConfigDraft, sample: TableSample, ignored: Sequence[str] = ()) -> None:
    """Fills in what the draft lacks, or raises OpenQuestions with all that can be asked so far."""
    columns = sample.profiles()
    if not sample.nested:
        _check_header(draft, columns)
    _check_names(draft, columns, ignored)

    def free() -> list[Profile]:
        return _without(columns, [*ignored, *draft.columns().values()])

    undecided = _guess_ids(draft, free(), sample.nested)
    known_ids = named(columns, [draft.get("source", role) for role in _ROLES])
    draft.remarks += filter(None, map(ids.remark_on_placeholders, known_ids))
    for item in named(columns, [draft.get("source", "item")]):
        if item.separator and not draft.get("source", "item_separator"):
            draft.guess(("source", "item_separator"), item.separator, "a cell holds several ids")
    if not draft.get("source", "partition"):
        days.guess_partition(draft, named(free(), sample.partitions))
    times = [column for column in free() if days.is_about_time(column)]
    if not draft.get("source", "time"):
        days.guess_time(draft, times, known_ids)
    rest = (column for column in free() if column not in [*times, *undecided])
    signals = {column: classify_column(column, known_ids) for column in rest}
    feedback = {column: signal for column, signal in signals.items() if signal is not Signal.NONE}
    guess_ratings(draft, feedback, columns)
    if draft.questions:
        raise OpenQuestions(draft.questions)
    for column in named(columns, [*(draft.get("ratings", "weights") or ())]):
        if column.is_number:
            draft.counters[column.name] = column.sizes()
    for column in _without(columns, [*draft.columns().values()]):
        draft.unused[column.name] = _described(column, signals.get(column), column in times)
    draft.unused |= dict.fromkeys(sample.nested, "in a list or a map")


def _without(columns: Sequence[Profile], names: Sequence[str]) -> list[Profile]:
    taken = named(columns, names)
    return [column for column in columns if column not in taken]


def _check_header(draft: ConfigDraft, columns: Sequence[Profile]) -> None:
    if draft.get("source", "columns") or not draft.get("source", "path"):
        return
    given = [draft.get("source", role) for role in _ROLES]
    has_id_name = any(ids.guess_id(role, columns) for role in _ROLES)
    if len(columns) == 1 or (not named(columns, given) and _lacks_header(columns, has_id_name)):
        raise OpenQuestions([_ask_for_names(columns)])


def _check_names(draft: ConfigDraft, columns: Sequence[Profile], ignored: Sequence[str]) -> None:
    """Refuses unknown column names. Counters are checked later: one of weight 0 need not exist."""
    given = [*draft.columns().items(), *(("--ignore", name) for name in ignored)]
    names = [column.name for column in columns]
    for key, name in given:
        if not (key.startswith("ratings.weights.") or "${" in name or named(columns, [name])):
            raise ConfigError(
                f"{key}: there is no column '{name}'.{suggest(name, names)} "
                f"The columns found are: {', '.join(names[:30])}."
            )


def _guess_ids(draft: ConfigDraft, columns: list[Profile], nested: Sequence[str]) -> list[Profile]:
    """Guesses or asks for the user and item. Returns the columns offered in those questions."""
    for role in _ROLES:
        if not draft.get("source", role) and (column := ids.guess_id(role, columns, nested)):
            draft.guess(("source", role), column.name, "by its name")
            columns = [other for other in columns if other is not column]
    undecided = []
    for role in _ROLES:
        if not draft.get("source", role):
            offered = ids.candidates(role, columns)
            draft.questions.append(ids.ask_for_id(role, offered, nested))
            undecided += offered
    return undecided


def _described(column: Profile, signal: Signal | None, is_time: bool) -> str:
    if is_time:
        return "another time"
    if signal is None:
        return "ignored as asked"
    if column.is_constant:
        return "always the same" if column.levels else "empty"
    if signal is Signal.NONE:
        return "an attribute or an id" if is_attribute(column) else "not like feedback"
    if signal in (Signal.COUNTER, Signal.DURATION):
        return f"{signal.value}, {column.sizes()}"
    return "cannot count beside the stars"


def _lacks_header(columns: Sequence[Profile], has_id_name: bool) -> bool:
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


def _ask_for_names(columns: Sequence[Profile]) -> InitQuestion:
    """Asks for the names of the columns. The first row holds ids, so it is never shown."""
    if len(columns) == 1:
        return InitQuestion(
            "Each row was read as one field. What separates the fields?",
            [Answer(setting("source.delimiter", "CHARACTER"))],
        )
    names: list[str] = []
    for at, column in enumerate(columns, 1):
        likely = (name for name in _likely_names(column) if name not in names)
        names.append(next(likely, f"c{at}"))
    return InitQuestion(
        f"The file has no header. What are its {len(columns)} columns, in order?",
        [Answer(setting("source.columns", f"[{', '.join(names)}]"), "a guess: check each name")],
    )


def _likely_names(column: Profile) -> list[str]:
    """Suggests names for a column. Whether numbers are stars or counts is asked separately."""
    if column.is_time:
        return ["time"]
    if column.has_few_values and any(kind_weight(kind) for kind in column.levels):
        return ["event"]
    too_few = column.rows >= ENOUGH_ROWS and column.is_scale
    return [] if too_few or column.is_constant else ["user", "item"]
