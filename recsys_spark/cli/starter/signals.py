"""Classifies a column as a type of feedback (stars, counter, event kind) or as an attribute."""

from collections.abc import Sequence
from enum import Enum

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.profiles import Profile
from recsys_spark.cli.starter.words import action_weight, is_named, kind_weight

_THINGS = words.USER | words.ACCOUNT | words.SHARED | words.ITEM | words.MEDIA
_FEEDBACK = words.STARS | words.SCORE | words.KIND | words.COUNT | words.ACTION
_LABELS = words.ID | words.LABEL
_USE = frozenset(["play", "playtime", "played", "watch", "view", "listen", "read", "dwell", "播放"])
_SPENT = {"duration", "spent", "elapsed", "watched", "viewed", "viewing", "listened", "时长"}
_MONEY = {"amount", "total", "revenue", "sales", "profit", "subtotal", "金额"}
_LARGEST_USUAL_COUNT = 1000


class Signal(Enum):
    STARS = "stars"
    COUNTER = "a counter"
    DURATION = "time spent"
    KIND = "the kind of event"
    UNCLEAR = "unclear"  # it needs a question
    NONE = "an attribute"


def classify_column(column: Profile, ids: Sequence[Profile]) -> Signal:
    """Classifies a column. It gets a role only if its name and its values agree.

    `ids` are the user and item columns, where known.
    """
    if not column.levels:
        return Signal.NONE
    if named := _by_name(column):
        # A number that never changes for an item is its total or average, not a user's feedback.
        return Signal.UNCLEAR if column.is_number and column.is_fixed_by(ids) else named
    if column.is_constant:
        return Signal.NONE
    if not column.is_number and column.has_few_values:
        known = [kind_weight(kind) is not None for kind in column.levels]
        if all(known) and len(known) > 1 and not is_attribute(column):
            return Signal.KIND
        if sum(known) >= 1 + is_attribute(column):
            return Signal.UNCLEAR
    if is_attribute(column):
        return Signal.NONE
    return Signal.UNCLEAR if _may_be_feedback(column, ids) else Signal.NONE


def says_feedback(column: Profile) -> bool:
    """Whether the column's name suggests feedback."""
    return bool({*column.words} & _FEEDBACK) and not is_attribute(column)


def is_attribute(column: Profile) -> bool:
    """Whether the name ends like an attribute's: unit_price or order_id, but not price_rating."""
    name = [word for word in column.words if word not in words.UNIT]
    stem = [word for word in name if word not in _LABELS | words.TYPE]
    if {*name} & (words.STARS | words.SCORE) or ({*name} & words.KIND and _has_levels(column)):
        return False
    if not stem or stem[-1] in words.RECORD:  # order_id is a label, but order_type may be a kind
        return bool(name) and name[-1] in _LABELS and not {*name} & words.TYPE
    if stem[-1] in _MONEY:
        return column.is_number and not column.is_whole
    is_flag = name[0] in ("is", "has") or {*stem} & (words.ACTION - words.RECORD)
    return stem[-1] in _THINGS | words.ATTRIBUTE and not (is_flag and column.is_flag)


def _has_levels(column: Profile) -> bool:
    return column.has_few_values and column.distinct < column.rows


def _by_name(column: Profile) -> Signal | None:
    name = column.words
    if is_named(name, words.KIND, words.TYPE | words.LABEL | words.USER):
        return Signal.KIND
    if not column.is_number:
        return None
    if column.is_duration:  # it may also be the item's length, a position in it or a time of day
        is_spent = {*name} & (_USE | _SPENT)
        return Signal.DURATION if is_spent else None if is_attribute(column) else Signal.UNCLEAR
    if is_named(name, words.STARS | words.SCORE, _THINGS | {"review", "value"}):
        fits = column.is_scale or ({*name} & words.STARS and column.lies_within(-10, 10))
        return Signal.STARS if fits else Signal.UNCLEAR
    if {*name} & words.DURATION and is_named(name, _USE | {"hours"}, words.DURATION | words.FILLER):
        return Signal.DURATION
    if is_named(name, words.COUNT | words.ACTION, words.FILLER) and not is_attribute(column):
        return Signal.COUNTER if _is_clearly_a_count(column) else Signal.UNCLEAR
    return None


def _is_clearly_a_count(column: Profile) -> bool:
    if (
        action_weight(column.words) == 0
    ):  # returns and skips may count against an item, or not at all
        return False
    if column.is_flag or {*column.words} & (words.COUNT - {"weight"}):
        return True
    # A column with one of these words may be an id, stars or money.
    if {*column.words} & {"order", "transaction", "review", "total"}:
        return False
    # In a column of small counts the commonest value is the lowest. In stars it is not.
    like_stars = column.is_scale and column.numbers.mode()[0] > max(column.bounds[0], 1)
    return column.is_whole and not like_stars


def _may_be_feedback(column: Profile, ids: Sequence[Profile]) -> bool:
    """Whether the values could be feedback, for a column whose name is inconclusive."""
    if not column.is_number:
        if {*column.words} & (words.STARS | words.COUNT):
            return True
        return column.has_few_values and not column.is_fixed_by(ids)
    if column.lies_within(-10, 10):
        return True
    if {*column.words} & words.ID and not column.has_few_values:
        return False
    is_count = column.is_whole and abs(column.numbers.median()) < _LARGEST_USUAL_COUNT
    fits = says_feedback(column) or column.has_few_values or (is_count and not column.is_unique)
    return fits and not column.is_fixed_by(ids)
