"""Guesses the user and item columns."""

from collections.abc import Sequence

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.draft import Answer, InitQuestion, setting
from recsys_spark.cli.starter.profiles import ENOUGH_ROWS, Profile
from recsys_spark.cli.starter.signals import is_attribute, says_feedback
from recsys_spark.cli.starter.words import is_named
from recsys_spark.ingest import placeholders

# For each role: the words that identify it, and fallbacks for when no column has one of those.
_NAMES = {"user": (words.USER, words.ACCOUNT), "item": (words.ITEM, words.MEDIA)}
_BESIDE = words.ID | words.LABEL | {"card"}
_NEED_ID = {"stock", "app", "doc", "post"}  # alone, these often mean something else
_NOT_IDS = (["post", "code"], ["doc", "no"], ["doc", "number"])
_YES_AND_NO = {"yes", "no", "y", "n", "true", "false"}
_FEW_USERS = 50
_MOST_OFFERED = 15


def guess_id(role: str, columns: Sequence[Profile], nested: Sequence[str] = ()) -> Profile | None:
    """Returns the only column named for the role, unless its values make that doubtful."""
    first, second = (_named(columns, names) for names in _NAMES[role])
    best = first or second
    if len(best) != 1 or (role == "item" and any(map(_names_item_ids, nested))):
        return None
    (column,) = best
    is_vague = not {*column.words} & {*words.ID, role, "uid", "iid", "sku", "asin", "isbn"}
    if first and second and is_vague:  # "Product" beside video_id may be a subscription plan
        return None
    return None if _is_doubtful(column, role, columns) else column


def _names_item_ids(array: str) -> bool:
    """Whether an array's name is like article_ids_clicked, and so a rival of any item column."""
    name = {word.removesuffix("s") for word in words.split_words(array)}
    return bool(name & (words.ITEM | words.MEDIA) and name & words.ID and name & words.ACTION)


def _named(columns: Sequence[Profile], names: frozenset[str]) -> list[Profile]:
    """Returns the columns named by `names`. Of Customer ID and Customer Name, it keeps the id."""
    named = [
        column
        for column in columns
        if is_named(column.words, names, _BESIDE)
        and not ({*column.words} <= _NEED_ID or column.words in _NOT_IDS)
        and not (len(column.levels) > 1 and column.levels <= _YES_AND_NO)
    ]
    with_id = [column for column in named if {*column.words} & words.ID]
    covered = {word for column in with_id for word in column.words} | words.LABEL
    return [column for column in named if column in with_id or not {*column.words} <= covered]


def _is_doubtful(column: Profile, role: str, columns: Sequence[Profile]) -> bool:
    if role == "item" and column.without_id > 0.5:
        return True
    if column.rows < ENOUGH_ROWS:
        return column.rows > 0 and not column.levels
    # A unique "item" is probably the order line's id.
    if column.distinct <= 5 or (role == "item" and column.is_unique and not column.separator):
        return True
    # In point-of-sale data "User" is the cashier, and the customer's column has another name.
    rivals = (other for other in columns if _may_be_id(other) and not _has_known_name(other))
    is_few = role == "user" and column.distinct < _FEW_USERS
    return is_few and any(other.distinct > 3 * column.distinct for other in rivals)


def _has_known_name(column: Profile) -> bool:
    return is_attribute(column) or says_feedback(column)


def _may_be_id(column: Profile) -> bool:
    if {*column.words} & words.ID or column.separator:
        return True
    if column.is_time or says_feedback(column) or (column.is_number and not column.is_whole):
        return False
    return column.rows < ENOUGH_ROWS or not (column.is_scale or column.distinct <= 3)


def candidates(role: str, columns: Sequence[Profile]) -> list[Profile]:
    """Returns the columns to offer for the role, those with a fitting name first."""
    hints = frozenset().union(*_NAMES[role], words.SHARED if role == "user" else ())
    hinted = [column for column in columns if is_named(column.words, hints, _BESIDE)]
    others = [column for column in columns if column not in hinted and _may_be_id(column)]
    return [*hinted, *sorted(others, key=_has_known_name)][:_MOST_OFFERED] or [*columns]


def ask_for_id(role: str, offered: Sequence[Profile], nested: Sequence[str]) -> InitQuestion:
    answers = [Answer(setting(f"source.{role}", each.name), _contents(each)) for each in offered]
    lists = [name for name in nested if not {*words.split_words(name)} & words.TIME]
    for name in lists[:_MOST_OFFERED]:
        answers.append(Answer(setting(f"source.{role}", name), "in a list"))
    return InitQuestion(f"Which column is the {role}?", answers)


def remark_on_placeholders(column: Profile) -> str | None:
    """Names the spellings that a run skips without being told to."""
    found = column.cells[column.cells.isin(placeholders.CERTAIN)]
    if found.empty:
        return None
    return (
        f"{column.name} is {' or '.join(sorted({*found}))} on {len(found) / column.rows:.1%} of "
        "rows. That is a placeholder and no id, so those rows are skipped."
    )


def _contents(column: Profile) -> str:
    text = f"{column.distinct:,} different values in {len(column.values):,} rows"
    if column.separator:
        return f"{text}; each holds several ids"
    return f"{text}; {column.without_id:.0%} empty" if column.without_id > 0.5 else text
