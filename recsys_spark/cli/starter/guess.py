"""Gives each column of a sample a role, lists it as unused, or asks about it."""

from collections.abc import Sequence

from recsys_spark.cli.starter import days, header, ids
from recsys_spark.cli.starter.draft import Draft
from recsys_spark.cli.starter.profiles import Profile, TableSample, named
from recsys_spark.cli.starter.questions import OpenQuestions
from recsys_spark.cli.starter.ratings import guess_ratings
from recsys_spark.cli.starter.signals import Signal, is_attribute, signal_of
from recsys_spark.errors import ConfigError, suggest

_ROLES = ("user", "item")


def guess_config(draft: Draft, sample: TableSample, ignored: Sequence[str] = ()) -> None:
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
    signals = {column: signal_of(column, known_ids) for column in rest}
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


def _check_header(draft: Draft, columns: Sequence[Profile]) -> None:
    if draft.get("source", "columns") or not draft.get("source", "path"):
        return
    given = [draft.get("source", role) for role in _ROLES]
    has_id_name = any(ids.guess_id(role, columns) for role in _ROLES)
    if len(columns) == 1 or (
        not named(columns, given) and header.lacks_header(columns, has_id_name)
    ):
        raise OpenQuestions([header.ask_for_names(columns)])


def _check_names(draft: Draft, columns: Sequence[Profile], ignored: Sequence[str]) -> None:
    """Refuses unknown column names. Counters are checked later: one of weight 0 need not exist."""
    given = [*draft.columns().items(), *(("--ignore", name) for name in ignored)]
    names = [column.name for column in columns]
    for key, name in given:
        if not (key.startswith("ratings.weights.") or "${" in name or named(columns, [name])):
            raise ConfigError(
                f"{key}: there is no column '{name}'.{suggest(name, names)} "
                f"The columns found are: {', '.join(names[:30])}."
            )


def _guess_ids(draft: Draft, columns: list[Profile], nested: Sequence[str]) -> list[Profile]:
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
