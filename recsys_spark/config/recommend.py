"""The `recommend` section: who gets a list, and which items are in it."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from recsys_spark.config.fields import Count, Days, ListLength, Section, Seed, Text
from recsys_spark.config.inputs import IdList, Table

ListShare = Annotated[float, Field(gt=0, le=1)]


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


class Recommend(Section):
    """Who gets a list, which items may be in it, and what is inserted into it."""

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
    seen_days: Days | None = Field(
        default=None,
        description="How many days to look back for seen items, if that is further than the "
        "window. Users who were active only on those earlier days get popular items. `ingest` "
        "applies it. If unset, it is the window.",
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
    similar_items: ListLength | None = Field(
        default=None,
        description="How many similar items to list for each rated item. It needs `als` or "
        "`mllib_als`. If unset, no such lists are made.",
    )

    @property
    def seen_behaviours(self) -> list[str]:
        """The behaviours that `exclude_seen` names, if it is a list."""
        return self.exclude_seen if isinstance(self.exclude_seen, list) else []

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
