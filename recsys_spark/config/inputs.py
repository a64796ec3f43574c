"""The sections that say what is read, and how it becomes ratings."""

import codecs
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, field_validator, model_validator

from recsys_spark.config.fields import Count, Days, FileFormat, Section, Text, Weight, Weights


def _known_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError("use a name from the tz database, such as Asia/Shanghai")
    return name


TimeZone = Annotated[str, AfterValidator(_known_zone)]


class Table(Section):
    """Anything with rows and columns."""

    path: Text | None = None
    table: Text | None = None
    sql: Text | None = None
    format: FileFormat | None = None
    encoding: Text = "utf-8"
    columns: Annotated[list[Text], Field(min_length=1)] | None = None
    delimiter: Text | None = None
    quotes: Literal["doubled", "backslash", "none"] | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)  # which also refuses codecs that are not for text
            return codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise ValueError("use a name such as gbk, windows-1252 or utf-16") from None

    @field_validator("columns")
    @classmethod
    def _distinct_columns(cls, names: list[str]) -> list[str]:
        if names and len({name.strip().lower() for name in names}) < len(names):
            raise ValueError("give each column its own name")
        return names

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if [self.path, self.table, self.sql].count(None) != 2:
            raise ValueError("set exactly one of path, table and sql")
        return self


class Partition(Section):
    column: Text
    format: Text = "yyyy-MM-dd"


class Source(Table):
    user: Text
    item: Text
    time: Text | None = None
    time_format: Text | None = None
    timezone: TimeZone = "UTC"
    window_days: Days | None = None
    partition: Partition | None = None
    where: Text | None = None
    max_rejected_share: Annotated[float, Field(ge=0, le=1)] = 0.01

    @property
    def dated(self) -> bool:
        """Whether rows have a day."""
        return bool(self.time or self.partition)

    @model_validator(mode="after")
    def _columns_fit(self) -> Self:
        if self.user.lower() == self.item.lower():
            raise ValueError("user and item must be different columns")
        if self.time_format and not self.time:
            raise ValueError("time_format needs time")
        return self


class Events(Section):
    column: Text
    weights: Weights

    @field_validator("weights")
    @classmethod
    def _distinct_kinds(cls, weights: dict[str, float]) -> dict[str, float]:
        if len({kind.strip().lower() for kind in weights}) < len(weights):
            raise ValueError("two kinds differ only in letter case or spaces; keep one")
        return weights


class Ratings(Section):
    weights: Weights | None = None
    events: Events | None = None
    column: Text | None = None
    neutral: Weight | None = None
    zero: Literal["unrated", "lowest"] | None = None
    transform: Literal["log", "none"] | None = None
    half_life_days: Annotated[float, Field(gt=0)] | None = None

    def counters(self) -> dict[str, float]:
        """The columns that count, and their weights."""
        return {name: weight for name, weight in (self.weights or {}).items() if weight}

    def numbers(self) -> dict[str, float]:
        """The columns that are read as numbers, and their weights."""
        return {self.column: 1.0} if self.column else self.counters()

    @property
    def takes_log(self) -> bool:
        return self.transform == "log" if self.transform else self.column is None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.column and (self.weights or self.events):
            raise ValueError("column cannot be combined with weights or events")
        if self.neutral is not None and not self.column:
            raise ValueError("neutral needs column")
        if self.zero and not self.column:
            raise ValueError("zero needs column")
        return self


class IdList(Table):
    column: Text


class Filters(Section):
    min_items_per_user: Count = 1
    min_users_per_item: Count = 1
    max_events_per_user_per_day: Count | None = None
    blocked_users: IdList | None = None
    blocked_items: IdList | None = None


class Catalogue(Table):
    item: Text
    title: Text | None = None
    categories: Text | None = None
    separator: Text = "|"
    keywords: Text | None = None
