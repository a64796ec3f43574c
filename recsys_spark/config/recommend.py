"""The `recommend` section: who gets a list, and which items are in it."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    Field,
    PrivateAttr,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from recsys_spark.config.fields import Days, ListLength, Names, Section, Share, Text, matching
from recsys_spark.config.inputs import ExternalLists, IdList, InputTable
from recsys_spark.recommend.rules.base import Reordering
from recsys_spark.recommend.rules.registry import REORDERINGS, RULES

MAIN = "main"  # the name of the list that `recommend` describes
MOST_CAROUSELS = 10
# A carousel's name becomes part of folder, table and key names, where these names are taken.
ListName = Annotated[
    str,
    matching(
        r"(?!(main|similar|bought_together|recommendations)$)[a-z][a-z0-9_]{0,39}",
        "use up to 40 lower-case letters, digits and _, and none of main, similar, "
        "bought_together and recommendations",
    ),
]

_ADD_UNSEEN_ITEMS = *(rule.key for rule in REORDERINGS if rule.adds_unseen_items), "external"
_MAY_BE_DROPPED = [key for key, rule in RULES.items() if rule.adds_up and rule.may_be_dropped]


class Friends(InputTable):
    """A table of links between users, as in `{path: links.csv, user: a, friend: b}`."""

    user: Text
    """The column of user ids."""
    friend: Text
    """The column of their friends' ids."""
    mutual: bool = True
    """Whether each link counts in both directions."""


class Segments(InputTable):
    """A table that gives each user a segment, such as their city. It may be the source itself."""

    user: Text
    """The column of user ids."""
    column: Text
    """The column of segments."""


class _ListBasics(Section):
    """What a list is made from. `_ListFields` adds the setting of each rule."""

    k: ListLength = 100
    """The length of each list. With `fill`, a list is shorter only if fewer items are eligible."""
    exclude_seen: bool | Annotated[list[Text], Field(min_length=1)] = True
    """Whether to leave out every item that the user has an event for, even if a filter removed that
    event. With a list of kinds of event or of counter columns, as in `[buy]`, only those make an
    item seen."""
    only_seen: bool = False
    """Whether to list only the user's own items, by what is due, as in "buy it again". A list of
    behaviours in `exclude_seen`, or else `ratings.target`, says which events count."""
    continue_watching: bool = False
    """Whether to list only what the user has begun and not finished, and their next episodes. It
    needs `catalogue.order` or `ratings.watched`."""
    external: ExternalLists | None = None
    """Lists that another system made, in place of the model's."""
    fill: bool = True
    """Whether a list continues with popular items when the model has no more to offer. A carousel
    then goes on with the catalogue's items that have no rating."""
    recent_popularity: bool = True
    """Whether popularity favours recent ratings. If rows have times, a rating's weight then halves
    every 7 days, down to a hundredth."""


_RULE_FIELDS: dict[str, Any] = {key: rule.setting for key, rule in RULES.items()}

if TYPE_CHECKING:

    class _ListFields(_ListBasics):
        def __getattr__(self, key: str) -> Any: ...

else:
    _ListFields = create_model("_ListFields", __base__=_ListBasics, **_RULE_FIELDS)


class ListSettings(_ListFields):
    """What may differ between one user's lists."""

    def reorderings(self) -> list[Reordering]:
        """The rules that are set and that change ranked lists, in the order in which they act."""
        return [rule for rule in REORDERINGS if getattr(self, rule.key)]

    @property
    def seen_behaviours(self) -> list[str]:
        """The behaviours that `exclude_seen` names, if it is a list."""
        return self.exclude_seen if isinstance(self.exclude_seen, list) else []

    @property
    def is_ranked(self) -> bool:
        """Whether the model, or the ranker, orders the list."""
        return not (self.only_seen or self.external)

    @property
    def lists_unrated(self) -> bool:
        """Whether these settings ask for items that have no rating."""
        return any(rule.lists_unrated for rule in self.reorderings()) or bool(self.external)

    @property
    def counted_sources(self) -> list[str]:
        """The sources whose entries a run counts, besides the ranker's."""
        return [rule.counted_source for rule in self.reorderings() if rule.counted_source]

    def without_exploring(self, **changes: Any) -> Self:
        """Returns a copy with `changes` and without exploration, for lists that nobody is shown."""
        return self.model_copy(update={"explore": None, **changes})

    @field_validator("exclude_seen", mode="wrap")
    @classmethod
    def _one_error_for_both_forms(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("use true, false, or a list of behaviours, as in [buy]") from None

    @model_validator(mode="before")
    @classmethod
    def _continue_watching_has_only_seen(cls, given: Any) -> Any:
        is_on = isinstance(given, dict) and str(given.get("continue_watching")).lower() == "true"
        return given | {"only_seen": True} if is_on else given

    @model_validator(mode="after")
    def _only_seen_adds_no_others(self) -> Self:
        if added := [key for key in _ADD_UNSEEN_ITEMS if self.only_seen and getattr(self, key)]:
            kind = "continue_watching" if self.continue_watching else "only_seen"
            raise ValueError(f"{added[0]} would add other items to a list with {kind}; drop one")
        return self


class Recommend(ListSettings):
    """Who gets a list, which items may be in it, and what is inserted into it."""

    seen_days: Days | None = None
    """How many days to look back for seen items, if that is further than the window. Users who were
    active only on those earlier days get popular items. `ingest` applies it. If unset, it is the
    window."""
    audience: IdList | None = None
    """These users get a list even if they have no events."""
    friends: Friends | None = None
    """A user without ratings gets the list of their friends."""
    segments: Segments | None = None
    """A user without ratings, and without friends' ratings, gets the list of their segment."""
    similar_items: ListLength | None = None
    """How many similar items to list for each item. It needs ALS, `lstm`, `content` or a neighbour
    model. If unset, no such lists are made."""
    bought_together: ListLength | None = None
    """How many items to list for each rated item, of those that share its baskets. It needs
    `source.basket` or times. If unset, no such lists are made."""
    bought_together_lift: Share = 0
    """At 0 those lists go by the shared baskets alone, and at 1 by lift, which favours rarer
    items."""

    # `Carousel.over` sets these.
    _own_keys: dict[str, str] = PrivateAttr({})  # the config key of each setting that it gives
    _inherited: dict[str, Any] = PrivateAttr({})  # the main list's values that apply beside those

    def config_key(self, setting: str) -> str:
        """Returns the config key that gives this list's setting."""
        return self._own_keys.get(setting, f"recommend.{setting}")

    def rule_values(self, setting: str) -> dict[str, Any]:
        """Each value of a rule that applies here, by config key. The main list's comes first."""
        values = {f"recommend.{setting}": self._inherited.get(setting)}
        values[self.config_key(setting)] = getattr(self, setting)
        return {key: value for key, value in values.items() if value}


class Carousel(ListSettings):
    """A further list for each user. It takes the keys of `recommend` that are about one list.

    Its `allow`, `deny`, `where` and `availability` add to those of `recommend`, and its other keys
    replace them. `false` turns an inherited rule off, except for `deny`.
    """

    leave_out: Names = []
    """The earlier lists whose items this one leaves out, as in `[main, again]`."""
    drop: Names = []
    """The conditions of `recommend` that do not apply to this carousel, as in `[where, allow]`. Any
    value of its own then applies alone."""

    def over(self, main: Recommend, name: str) -> Recommend:
        """Merges these settings over the main list's. With only_seen, no rule adds unseen items."""
        own = {key: getattr(self, key) for key in self.model_fields_set - {"leave_out", "drop"}}
        own = {k: v for k, v in own.items() if v or k not in RULES or RULES[k].may_be_dropped}
        changes = dict.fromkeys(self.drop) | {"continue_watching": False} | own
        if own.get("only_seen", main.only_seen and not self.external):
            settings = main.model_copy(update=changes | dict.fromkeys(_ADD_UNSEEN_ITEMS))
        else:
            settings = main.model_copy(update=changes | {"only_seen": False})
        adding = (key for key, rule in RULES.items() if rule.adds_up and own.get(key))
        settings._inherited = {key: getattr(main, key) for key in adding if key not in self.drop}
        settings._own_keys = {key: f"lists.{name}.{key}" for key in own}
        return settings

    @field_validator("drop")
    @classmethod
    def _drops_conditions(cls, keys: list[str]) -> list[str]:
        if set(keys) - set(_MAY_BE_DROPPED):
            raise ValueError(f"use any of: {', '.join(_MAY_BE_DROPPED)}")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _false_turns_a_rule_off(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        optional = {key for key, field in cls.model_fields.items() if field.default is None}
        return {
            key: None if key in optional and str(value).lower() == "false" else value
            for key, value in given.items()
        }
