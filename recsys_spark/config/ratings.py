"""The `ratings` section: how the values and kinds of events become ratings."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from recsys_spark.config.fields import (
    MAX_WEIGHT,
    MOST_BEHAVIOURS,
    OneOrMore,
    Section,
    Text,
    Weight,
    Weights,
)
from recsys_spark.errors import suggest


def _weight_or_seen(value: object, parse: ValidatorFunctionWrapHandler) -> object:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError(f"give a number between ±{MAX_WEIGHT:g}, or the word seen") from None


KindWeight = Annotated[Weight | Literal["seen"], WrapValidator(_weight_or_seen)]


class EventWeights(Section):
    """A column that names the kind of each event, and the weight of each kind."""

    column: Text
    """The column that holds the kind, such as `action`."""
    weights: Annotated[dict[str, KindWeight], Field(min_length=1)]
    """The weight of each kind, as in `{click: 1, like: 3}`. Rows of a kind with weight 0 are
    skipped. The weight `seen` marks the item as seen, and trains nothing. The kind `""` is that of
    rows without one."""

    def numbers(self) -> dict[str, float]:
        """The weight of each kind in lower case, which is 0 for one that is only seen."""
        weights = self.weights.items()
        return dict(_in_lower_case({kind: 0.0 if w == "seen" else w for kind, w in weights}))

    def seen_kinds(self) -> list[str]:
        """The kinds that only mark an item as seen, in lower case."""
        return [kind.strip().lower() for kind, weight in self.weights.items() if weight == "seen"]

    @field_validator("weights")
    @classmethod
    def _distinct_kinds(cls, weights: dict[str, KindWeight]) -> dict[str, KindWeight]:
        if len({kind.strip().lower() for kind in weights}) < len(weights):
            raise ValueError("two kinds differ only in letter case or spaces; keep one")
        return weights


class Ratings(Section):
    """How events become one rating for each pair of a user and an item.

    With none of `weights`, `events`, `watched` and `column`, each row counts 1.
    """

    weights: Weights | None = None
    """The weight of each counter column, as in `{play_time: 0.01, share_cnt: 3}`. A row's value is
    the weighted sum of its counters."""
    events: EventWeights | None = None
    """Gives each row the weight of its kind of event. If `weights` is set too, the two are
    added."""
    watched: Text | None = None
    """The column that says how long each session played, in the unit of `catalogue.duration`. The
    share of an item that a user has watched, up to 1, is added to any other weights."""
    column: Text | None = None
    """The column of stars that users gave. A pair's latest value counts, or the mean of its values
    if rows have no time. It cannot be combined with the three settings above."""
    neutral: Weight | None = None
    """With `column`, the value that separates a dislike from a liking. If unset, it is half of the
    99th percentile, or 0 if over 1% of the values are negative."""
    zero: Literal["unrated", "lowest"] | None = None
    """With `column`, whether 0 means `unrated` or is the `lowest` rating. If unset, the run stops
    and asks when the zeros look like "not rated"."""
    transform: Literal["log", "none"] | None = None
    """`log` turns a pair's sum s into sign(s) log2(1 + |s|). If unset, it is `none` with `column`,
    and `log` otherwise."""
    half_life_days: Annotated[float, Field(gt=0)] | None = None
    """An event's value halves with each so many whole days between it and `--date`. Stars decay
    toward `neutral`. If unset, old events count in full."""
    target: Annotated[list[Text], OneOrMore, Field(min_length=1)] | None = None
    """The kinds of event, or the counter columns, that count as success for the ranker, `evaluate`
    and `tune`, as in `[buy]`. If unset, any positive rating does."""
    learn_weights: bool = False
    """Whether each run fits the behaviours' weights to the target, starting from the configured
    ones."""

    def behaviours(self) -> list[tuple[str, float]]:
        """The kinds and then the counters, each sorted and in lower case, but none that is skipped.

        A kind that is only seen has the weight 0.
        """
        kinds, seen = (self.events.numbers(), self.events.seen_kinds()) if self.events else ({}, [])
        read = [(kind, weight) for kind, weight in kinds.items() if weight or kind in seen]
        return sorted(read) + sorted(_in_lower_case(self.counters()))

    def check_behaviours(self, key: str, names: list[str]) -> None:
        """Raises ValueError unless the setting `key` can be used, with these behaviours' names."""
        known = [name for name, _ in self.behaviours()]
        if not known:
            raise ValueError(f"{key} needs ratings.events or ratings.weights")
        if len(known) > MOST_BEHAVIOURS:
            raise ValueError(f"{key} takes up to {MOST_BEHAVIOURS} behaviours; weigh the others 0")
        if twice := [name for name in known if known.count(name) > 1]:
            raise ValueError(
                f"{key} cannot tell two behaviours named '{twice[0]}' apart; rename one"
            )
        for name in names:
            if name.strip().lower() not in known:
                raise ValueError(
                    f"{key}: '{name}' is no kind of event or counter with a weight other than 0."
                    f"{suggest(name, known)} Give it one, or use one of: {', '.join(known)}"
                )

    def kind_weights(self) -> tuple[float, ...]:
        """The weights of the kinds of event, in the order of their names."""
        weights = self.events.numbers() if self.events else {}
        return tuple(weights[kind] for kind in sorted(weights))

    def counters(self) -> dict[str, float]:
        """The counter columns whose weight is not 0, with their weights."""
        return {name: weight for name, weight in (self.weights or {}).items() if weight}

    def numbers(self) -> dict[str, float]:
        """The columns that are read as numbers, and their weights."""
        if self.column:
            return {self.column: 1.0}
        return self.counters() | ({self.watched: 0.0} if self.watched else {})

    @property
    def takes_log(self) -> bool:
        return self.transform == "log" if self.transform else self.column is None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.column and (self.weights or self.events or self.watched):
            raise ValueError("column cannot be combined with weights, events or watched")
        if (self.watched or "").strip().lower() in dict(_in_lower_case(self.counters())):
            raise ValueError(f"watched rates '{self.watched}' already, so remove it from weights")
        if self.neutral is not None and not self.column:
            raise ValueError("neutral needs column")
        if self.zero and not self.column:
            raise ValueError("zero needs column")
        return self

    @model_validator(mode="after")
    def _target_is_a_behaviour(self) -> Self:
        if self.learn_weights:
            self.check_behaviours("learn_weights", [])
            if sum(weight != 0 for _, weight in self.behaviours()) < 2:
                raise ValueError("learn_weights needs two behaviours or more")
        if self.target:
            self.check_behaviours("target", self.target)
        for name in self.target or ():
            if (weight := dict(self.behaviours())[name.strip().lower()]) <= 0:
                what = "has a negative weight" if weight else "is only seen"
                raise ValueError(f"target: '{name}' {what}, so it is no success")
        return self


def _in_lower_case(weights: dict[str, float]) -> list[tuple[str, float]]:
    return [(name.strip().lower(), weight) for name, weight in weights.items()]
