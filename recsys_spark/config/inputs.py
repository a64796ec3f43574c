"""The input sections: `source`, `filters`, `catalogue`, and any table's keys."""

import codecs
import re
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, field_validator, model_validator

from recsys_spark.config.fields import (
    Count,
    Days,
    FileFormat,
    LakeFormat,
    Names,
    Section,
    Share,
    Text,
)
from recsys_spark.dataset.content import LABELS, column_for

PLACEHOLDER = re.compile(r"\{(start|date)\}")

_MOST_COLUMNS = 10  # of a catalogue's keywords, and of its attributes


def _known_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError("use a name from the tz database, such as Asia/Shanghai")
    return name


TimeZone = Annotated[str, AfterValidator(_known_zone)]


class InputTable(Section):
    """Where a table is and how to read it. Set exactly one of `path`, `table` and `sql`."""

    path: Text | None = None
    """A file, folder or glob on any Hadoop file system. Subfolders are read too, and one named
    `column=value` gives a column. It may also be a Delta or Iceberg table."""
    table: Text | None = None
    """The name of a table in Spark's catalog."""
    sql: Text | None = None
    """A Spark SQL query."""
    format: Literal[FileFormat, LakeFormat] | None = None
    """The format at `path`. If unset, it follows from the files' names, or from a table's log."""
    encoding: Text = "utf-8"
    """The encoding of text files, such as `gbk`, `windows-1252` or `utf-16`. It is never
    guessed."""
    columns: Annotated[list[Text], Field(min_length=1)] | None = None
    """The column names, in order, of CSV that has no header. If unset, each file must have a
    header."""
    delimiter: Text | None = None
    r"""What separates the fields of CSV, such as `" "`, `"\t"` or `"~"`. If unset, it is detected
    from the data."""
    quotes: Literal["doubled", "backslash", "none"] | None = None
    """How CSV writes a quote inside a quoted field: `doubled`, or after a `backslash` as Spark
    does. With `none`, quotes are plain text. If unset, they are taken to be doubled."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers that are written as text. If unset, it is detected from the
    data."""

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
    """The column that partitions the source by day."""

    column: Text
    """The name of the partition column."""
    format: Text = "yyyy-MM-dd"
    """The Spark datetime pattern of its values, such as `yyyyMMdd`."""


class PlaceholderIds(Section):
    """The ids that stand for no user or no item. Their rows are skipped, as anonymous."""

    user: Names | None = None
    """Those of users, as in `[0, guest]`, besides spellings such as `NULL` and `(not set)`. With
    `[]`, every id is real. If unset, they are detected from the data."""
    item: Names | None = None
    """The same for items. If unset, they are detected from the data."""


class Source(InputTable):
    """The behaviour log, with a row for each thing that a user did with an item."""

    user: Text
    """The column of user ids."""
    item: Text
    """The column of item ids. An array of ids gives a row for each of them."""
    item_separator: Text | None = None
    """What separates the ids if a cell of `item` lists several, such as `" "` or `","`. With
    `none`, each cell is one id. If unset, a run stops at cells that are lists."""
    placeholder_ids: PlaceholderIds | None = None
    """The ids that stand for no user or no item."""
    time: Text | None = None
    """The column that says when each event happened. If unset, rows have no times."""
    basket: Text | None = None
    """The column of order or basket ids, for `recommend.bought_together`. If unset, a basket is one
    user's day."""
    time_format: Text | None = None
    """The Spark datetime pattern of `time`, such as `dd/MM/yyyy HH:mm`. If unset, it is detected
    from the data."""
    timezone: TimeZone = "UTC"
    """The time zone in which days begin, and in which times without an offset are read. Give a name
    from the tz database, such as `Asia/Shanghai`."""
    window_days: Days | None = None
    """How many days of events count, ending with `--date`. If unset, all days up to that date
    count. It needs `time` or `partition`."""
    partition: Partition | None = None
    """With a partition column, only the window's partitions are read. Without `time`, it also gives
    each row its day."""
    where: Text | None = None
    """A SQL condition that rows must meet. If unset, every row is read."""
    max_rejected_share: Share = 0.01
    """The run stops, and shows examples, when more than this share of the window's rows are
    malformed."""

    @property
    def has_placeholders(self) -> bool:
        """Whether `sql` or `where` changes with the window's days."""
        return bool(PLACEHOLDER.search(f"{self.sql} {self.where}"))

    @property
    def dated(self) -> bool:
        """Whether each row has a day, from its time or from its partition."""
        return bool(self.time or self.partition)

    @property
    def listed_ids(self) -> PlaceholderIds:
        return self.placeholder_ids or PlaceholderIds()

    def without_ids(self, found: dict[str, list[str]]) -> Self:
        """Returns a copy whose `placeholder_ids` are those in `found` for `user` or `item`."""
        listed = self.listed_ids.model_copy(update=found)
        return self.model_copy(update={"placeholder_ids": listed})

    def separators(self) -> dict[str, str]:
        """Maps each column whose cells list several ids to its separator."""
        separator = self.item_separator
        return {self.item: separator} if separator and separator != "none" else {}

    @model_validator(mode="after")
    def _columns_fit(self) -> Self:
        if self.user.lower() == self.item.lower():
            raise ValueError("user and item must be different columns")
        if self.time_format and not self.time:
            raise ValueError("time_format needs time")
        return self


class IdList(InputTable):
    """A table of user ids or item ids, as in `{path: spam.csv, column: id}`."""

    column: Text
    """The column that holds the ids."""


class ExternalLists(InputTable):
    """Lists that another system made, with a row for each listed item or for each user."""

    user: Text = "user"
    """The column of user ids."""
    item: Text = "item"
    """The column of item ids. It may instead hold each user's whole list as an array."""
    rank: Text | None = None
    """The column that orders a user's rows, lowest first. If neither it nor `score` is set, a
    column named `rank` is used."""
    score: Text | None = None
    """The column that orders a user's rows, highest first."""


class Filters(Section):
    """The users, items and events that are removed before training."""

    min_items_per_user: Count = 1
    """Users with fewer items than this are removed."""
    min_users_per_item: Count = 1
    """Items with fewer users than this are removed."""
    max_events_per_user_per_day: Count | None = None
    """All of a user's events on a day are removed if there are more than this many. If unset, there
    is no limit."""
    blocked_users: IdList | None = None
    """These users are removed, and get no list."""
    blocked_items: IdList | None = None
    """These items are removed, and are in no list."""


class Catalogue(InputTable):
    """A table with a row for each item, which gives items their titles and content."""

    item: Text
    """The column of item ids."""
    title: Text | None = None
    """The column of titles, which are shown and also read as words. If unset, a column named
    `title` is used if there is one."""
    categories: Text | None = None
    """The column of categories, which holds arrays, or text such as `Action|Comedy`."""
    separator: Text = "|"
    """What separates the categories in text outside brackets. If unset, the cells decide between
    bars, semicolons and commas."""
    keywords: Annotated[Names, Field(max_length=_MOST_COLUMNS)] = []
    """One or several columns of free text or of arrays, such as a synopsis and tags."""
    attributes: Annotated[Names, Field(max_length=_MOST_COLUMNS)] = []
    """Columns of labels or numbers, as in `[author, brand, price]`. A cell may hold several labels,
    as an array or with bars between them."""
    released: Text | None = None
    """The column of release dates. An item is in no list before that day, and from then on it can
    be listed before its first event. An empty cell holds no item back."""
    time_format: Text | None = None
    """The Spark datetime pattern of `released`. If unset, it is detected from the data."""
    group: Text | None = None
    """The column that names an episode's series, or a variant's product. A group's items share what
    is learned, and a list holds at most one of them. An item with an empty cell is its own."""
    order: Annotated[Names, Field(max_length=_MOST_COLUMNS)] = []
    """One or several columns of numbers or dates, as in `[season, episode]`. With them, a list
    holds the user's next item of a group."""
    duration: Text | None = None
    """The column of the items' lengths, in the unit of `ratings.watched`."""

    @model_validator(mode="after")
    def _order_has_groups(self) -> Self:
        if self.order and not self.group:
            raise ValueError("order needs group")
        return self

    @field_validator("keywords", "attributes", "order", mode="before")
    @classmethod
    def _null_is_no_column(cls, given: object) -> object:
        return [] if given is None else given

    @field_validator("keywords", "attributes")
    @classmethod
    def _distinct_names(cls, names: list[str]) -> list[str]:
        if len({column_for(LABELS, name) for name in names}) < len(names):
            raise ValueError("name each column once, by names that differ in a letter or digit")
        return names
