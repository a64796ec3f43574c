"""The `recommend` section: who gets a list, what may be in it, and what is mixed into it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import Count, Days, ListLength, Section, Text
from recsys_spark.config.inputs import IdList, Table

ListShare = Annotated[float, Field(gt=0, le=1)]


class Friends(Table):
    user: Text
    friend: Text
    mutual: bool = True


class Segments(Table):
    user: Text
    column: Text


class Fresh(Section):
    hours: Annotated[float, Field(gt=0, le=24 * 365)] = 24
    share: ListShare = 0.2
    max_share: ListShare = 0.5

    @model_validator(mode="after")
    def _below_the_cap(self) -> Self:
        if self.share > self.max_share:
            raise ValueError("share cannot be more than max_share")
        return self


class Recommend(Section):
    k: ListLength = 100
    exclude_seen: bool = True
    seen_days: Days | None = None
    min_item_ratings: Count | None = None
    fill: bool = True
    recent_popularity: bool = True
    allow: IdList | None = None
    deny: IdList | None = None
    audience: IdList | None = None
    friends: Friends | None = None
    segments: Segments | None = None
    new_items_share: ListShare | None = None
    fresh: Fresh | None = None
    similar_items: ListLength | None = None
