"""The `recommend` section: who gets a list, and which items are in it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from recsys_spark.config.fields import (
    Count,
    Days,
    ListLength,
    OneOrMore,
    Section,
    Seed,
    Text,
    matching,
)
from recsys_spark.config.inputs import ExternalLists, IdList, Table

ListShare = Annotated[float, Field(gt=0, le=1)]

MAIN = "main"  # the name of the list that `recommend` describes
MOST_CAROUSELS = 10
# A carousel's name goes into those of folders, tables and keys, beside these.
ListName = Annotated[
    str,
    matching(
        r"(?!(main|similar|bought_together|recommendations)$)[a-z][a-z0-9_]{0,39}",
        "use up to 40 lower-case letters, digits and _, and none of main, similar, "
        "bought_together and recommendations",
    ),
]

_ADD_UNSEEN_ITEMS = "fresh", "new_items_share", "explore", "external"


class Friends(Table):
    """A table of links between users, as in `{path: links.csv, user: a, friend: b}`."""

    user: Text = Field(description="The column of user ids.")
    friend: Text = Field(description="The column of their friends' ids.")
    mutual: bool = Field(default=True, description="Whether each link counts in both directions.")


class Segments(Table):
    """A table that gives each user a segment, such as their city. It may be the source itself."""

    user: Text = Field(description="The column of user ids.")
    column: Text = Field(description="The column of segments.")


class Fresh(Section):
    """Adds items from the categories that a user has just liked."""

    hours: Annotated[float, Field(gt=0, le=24 * 365)] = Field(
        default=24, description="How many hours before the data's last event count as recent."
    )
    share: ListShare = Field(
        default=0.2,
        description="The share of the list that is added. It is divided among the three "
        "categories that the user touched most.",
    )
    max_share: ListShare = Field(
        default=0.5,
        description="Items are added for a category only until it has this share of the list.",
    )

    @model_validator(mode="after")
    def _below_the_cap(self) -> Self:
        if self.share > self.max_share:
            raise ValueError("share cannot be more than max_share")
        return self


class Exploration(Section):
    """Gives some slots to new and little-shown items, which Thompson sampling picks."""

    share: Annotated[float, Field(gt=0, le=0.5)] = Field(
        default=0.1, description="The share of each list, which is at least one slot."
    )
    seed: Seed = Field(default=0, description="With the run's date, it decides every draw.")


class Homes(Table):
    """A table that gives users their store or region. A user may have several rows."""

    user: Text = Field(description="The column of user ids.")
    column: Text = Field(description="The column of stores.")


class StockTable(Table):
    """A table with a row for each item that a store or a region has."""

    item: Text = Field(description="The column of item ids.")
    column: Text = Field(description="The column of stores.")


class Availability(Section):
    """Lists only what one of the user's stores has. A store that `items` lacks has nothing."""

    users: Homes = Field(description="Each user's stores.")
    items: StockTable = Field(description="Each store's items.")
    without_store: Literal["anywhere", "everywhere"] = Field(
        default="anywhere",
        description="A user who has no store gets the items that are stocked `anywhere`, or only "
        "those that are stocked `everywhere`.",
    )


class MaxPerCategory(Section):
    """Limits how many of a list's first items share a category of the catalogue."""

    count: ListLength = Field(description="The most items of one category.")
    within: ListLength | None = Field(
        default=None, description="How many first places it applies to. If unset, it is all K."
    )


class Promoted(IdList):
    """A table of promoted items, of which each list gets those that suit its user best."""

    share: Annotated[float, Field(gt=0, le=0.5)] = Field(
        default=0.1, description="The share of each list, rounded down, but at least one slot."
    )


class ListSettings(Section):
    """What may differ between one user's lists."""

    k: ListLength = Field(
        default=100,
        description="The length of each list. With `fill`, a list is shorter only if fewer items "
        "are eligible.",
    )
    exclude_seen: bool | Annotated[list[Text], Field(min_length=1)] = Field(
        default=True,
        description="Whether to leave out every item that the user has an event for, even if a "
        "filter removed that event. With a list of kinds of event or of counter columns, as in "
        "`[buy]`, only those make an item seen.",
    )
    only_seen: bool = Field(
        default=False,
        description="Whether to list only the user's own items, by what is due, as in \"buy it "
        'again". A list of behaviours in `exclude_seen`, or else `ratings.target`, says which '
        "events count.",
    )
    external: ExternalLists | None = Field(
        default=None, description="Lists that another system made, in place of the model's."
    )
    min_item_ratings: Count | None = Field(
        default=None,
        description="A rated item with fewer ratings than this is in no list. If unset, it is 1, "
        "or 20 with explicit feedback.",
    )
    fill: bool = Field(
        default=True,
        description="Whether a list continues with popular items when the model has no more to "
        "offer.",
    )
    recent_popularity: bool = Field(
        default=True,
        description="Whether popularity favours recent ratings. If rows have times, a rating's "
        "weight then halves every 7 days, down to a hundredth.",
    )
    allow: IdList | None = Field(
        default=None,
        description="Only these items may be listed. It acts before the cut to K, so lists stay "
        "full, and it leaves training alone. If unset, every item is allowed.",
    )
    deny: IdList | None = Field(
        default=None,
        description="These items are in no list. It acts before the cut to K, so lists stay full. "
        "Unlike `filters.blocked_items`, it leaves training alone.",
    )
    where: Text | None = Field(
        default=None,
        description="A SQL condition that an item's row of the catalogue must meet, in which "
        "`{date}` is the run's date. If unset, items need not be in the catalogue.",
    )
    availability: Availability | None = Field(
        default=None, description="Limits each user's items to those of their store."
    )
    max_per_category: MaxPerCategory | None = Field(
        default=None, description="Varies the first items. It needs `catalogue.categories`."
    )
    boost: Promoted | None = Field(default=None, description="Gives slots to promoted items.")
    new_items_share: ListShare | None = Field(
        default=None,
        description="The share of each list that goes to catalogue items without a rating in the "
        "window. It needs `als` or `mllib_als`, and the catalogue's categories or keywords. If "
        "unset, no such items are inserted.",
    )
    fresh: Fresh | None = Field(
        default=None,
        description="Turns on fresh interest. It needs `catalogue.categories` and times. Write "
        "`{}` for the defaults.",
    )
    sink_after: Annotated[float, Field(ge=0)] = Field(
        default=3,
        description="With `impressions`, an item sinks in a user's list once it has been shown to "
        "them more than so many times without a click. With 0, nothing sinks.",
    )
    explore: Exploration | None = Field(
        default=None,
        description="Turns on exploration, which learns from `impressions`. Write `{}` for the "
        "defaults.",
    )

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
        """Whether the list may hold items that have no rating."""
        return bool(self.new_items_share or self.explore or self.external)

    @property
    def counted_sources(self) -> list[str]:
        """The sources whose entries a run counts, besides the ranker's."""
        return ["explore"] * bool(self.explore) + ["promoted"] * bool(self.boost)

    def without_exploring(self, **changes: Any) -> Self:
        """For lists whose explored items nobody is shown, with any other `changes`."""
        return self.model_copy(update={"explore": None, **changes})

    @field_validator("exclude_seen", mode="wrap")
    @classmethod
    def _one_error_for_both_forms(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("use true, false, or a list of behaviours, as in [buy]") from None

    @model_validator(mode="after")
    def _only_seen_adds_no_others(self) -> Self:
        if added := [key for key in _ADD_UNSEEN_ITEMS if self.only_seen and getattr(self, key)]:
            raise ValueError(f"{added[0]} would add other items to a list with only_seen; drop one")
        return self


class Recommend(ListSettings):
    """Who gets a list, which items may be in it, and what is inserted into it."""

    seen_days: Days | None = Field(
        default=None,
        description="How many days to look back for seen items, if that is further than the "
        "window. Users who were active only on those earlier days get popular items. `ingest` "
        "applies it. If unset, it is the window.",
    )
    audience: IdList | None = Field(
        default=None, description="These users get a list even if they have no events."
    )
    friends: Friends | None = Field(
        default=None, description="A user without ratings gets the list of their friends."
    )
    segments: Segments | None = Field(
        default=None,
        description="A user without ratings, and without friends' ratings, gets the list of their "
        "segment.",
    )
    similar_items: ListLength | None = Field(
        default=None,
        description="How many similar items to list for each rated item. It needs ALS, `lstm` "
        "or a neighbour model. If unset, no such lists are made.",
    )
    bought_together: ListLength | None = Field(
        default=None,
        description="How many items to list for each rated item, of those that share its baskets. "
        "It needs `source.basket` or times. If unset, no such lists are made.",
    )
    bought_together_lift: Annotated[float, Field(ge=0, le=1)] = Field(
        default=0,
        description="At 0 those lists go by the shared baskets alone, and at 1 by lift, which "
        "favours rarer items.",
    )


class Carousel(ListSettings):
    """A further list for each user. It takes the keys of `recommend` that are about one list.

    Each replaces that of `recommend`, and `false` turns a rule off. Only `deny` is added to it.
    """

    leave_out: Annotated[list[Text], OneOrMore] = Field(
        default=[],
        description="The earlier lists whose items this one leaves out, as in `[main, again]`.",
    )

    def over(self, main: Recommend) -> Recommend:
        """Returns this list's whole settings. With only_seen, it inherits no source of others."""
        own = {key: getattr(self, key) for key in self.model_fields_set - {"leave_out"}}
        if own.get("only_seen", main.only_seen and not self.external):
            return main.model_copy(update=own | dict.fromkeys(_ADD_UNSEEN_ITEMS))
        return main.model_copy(update=own | {"only_seen": False})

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
