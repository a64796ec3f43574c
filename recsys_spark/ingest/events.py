"""Parses the source's rows into events, and gives each a status: used, skipped or rejected."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.fields import MAX_ID_BYTES
from recsys_spark.config.inputs import Source
from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset import statuses
from recsys_spark.dataset.behaviours import counter_column
from recsys_spark.dataset.statuses import (
    BLOCKED_ITEM,
    BLOCKED_USER,
)
from recsys_spark.dataset.watching import WATCHED
from recsys_spark.ingest import placeholders
from recsys_spark.ingest.source import Window, configured_columns, event_time
from recsys_spark.tables.columns import MALFORMED, Field, folded
from recsys_spark.tables.failures import is_undecodable

LONG_ID = f"an id is longer than {MAX_ID_BYTES:,} bytes"

_MOST_IDS_TO_BROADCAST = 1_000_000


class _Cell(NamedTuple):
    """The parsed value of a counter column or of the star column."""

    name: str
    number: Column
    empty: Column
    weight: float


def read_events(
    rows: DataFrame, source: Source, ratings: Ratings, window: Window, seen_window: Window
) -> DataFrame:
    """Parses every row, and drops none.

    Columns: user, item, time, day, value, kind, status, any basket and WATCHED, one for each
    counter, and `written`, a struct of the configured columns' original text, which only a
    rejected row has.
    """
    user, item = Field(rows, source.user), Field(rows, source.item)
    time, listed = event_time(rows, source), source.listed_ids
    kind = event_kind(Field(rows, ratings.events.column)) if ratings.events else None
    names = dict.fromkeys(map(folded, configured_columns(source, ratings).values()))
    written = [Field(rows, name) for name in names]
    weights = ratings.numbers()
    numbers = [Field(rows, name) for name in weights]
    # Each step has a select of its own, so that Spark parses a value once.
    parsed = rows.select(
        user.id().alias("user"),
        item.id().alias("item"),
        time.alias("time"),
        *(field.number().alias(f"number{at}") for at, field in enumerate(numbers)),
        *(field.is_empty().alias(f"empty{at}") for at, field in enumerate(numbers)),
        (F.lit(None).cast("string") if kind is None else kind).alias("kind"),
        *([_basket_hash(Field(rows, source.basket)).alias("basket")] if source.basket else []),
        (_is_no_id(user, listed.user) | _is_no_id(item, listed.item)).alias("anonymous"),
        F.col(MALFORMED),
        # Invalid bytes make a whole JSON line malformed. `rlike` decodes the line and so finds
        # them, which `contains` doesn't.
        (F.col(MALFORMED).rlike("\ufffd") & F.lit(not user.separator)).alias("broken_by_bytes"),
        *(field.raw.alias(f"raw{at}") for at, field in enumerate(written)),
    )
    cells = [
        _Cell(field.name, F.col(f"number{at}"), F.col(f"empty{at}"), weight)
        for at, (field, weight) in enumerate(zip(numbers, weights.values(), strict=True))
    ]
    valued = parsed.withColumns({"day": F.to_date("time"), "value": _value(cells, ratings)})
    judged = valued.withColumn("status", _status(cells, source, ratings, window, seen_window))
    # Formatting every row's time and numbers as text would take a third of the scan.
    texts = (Field(parsed, f"raw{at}").text().alias(each.name) for at, each in enumerate(written))
    is_rejected = ~F.col("status").isin(statuses.USED, *statuses.SKIPPED)
    if_rejected = F.when(is_rejected, F.struct(*texts)).alias("written")
    counters = (
        F.coalesce(cell.number, F.lit(0.0)).alias(name)
        for cell, name in zip(cells, counter_columns(ratings), strict=False)
    )
    columns = "user", "item", "time", "day", "value", "kind", "status"
    watched = [F.greatest(cells[-1].number, F.lit(0.0)).alias(WATCHED)] if ratings.watched else []
    basket = ["basket"] * bool(source.basket)
    return judged.select(*columns, *basket, *watched, *counters, if_rejected)


def for_packing(
    events: DataFrame, ratings: Ratings, dated: bool, blocked: dict[str, DataFrame], tracked: bool
) -> DataFrame:
    """Selects what packing tasks need, with nulls where possible, as they are cheap.

    `status` is null for a used row, and `written` is an array that only a rejected row has. The
    other columns are user, item and those that `packing` lists. The counters are among them only if
    behaviours are `tracked`.
    """
    status, text = F.col("status"), F.array("written.*")
    columns = {
        **{name: F.col(name) for name in ("user", "item", "value")},
        "status": F.when(status != statuses.USED, status),
        "written": F.when(F.col("written").isNotNull(), text),
    }
    if dated:
        columns |= {"time": F.unix_micros("time"), "day": F.unix_date("day")}
    if ratings.events:
        columns["kind"] = _by_kind({name: at for at, name in enumerate(weighted_kinds(ratings))})
    columns |= {name: F.col(name) for name in ("basket", WATCHED) if name in events.columns}
    if tracked:
        columns |= {name: F.col(name) for name in counter_columns(ratings)}
    marks = {"user": BLOCKED_USER, "item": BLOCKED_ITEM}
    for side, ids in blocked.items():
        listed = ids.withColumn(f"{side}_mark", F.lit(marks[side]))
        is_short = ids.count() <= _MOST_IDS_TO_BROADCAST  # or the join would shuffle every row
        events = events.join(listed.hint("broadcast") if is_short else listed, side, "left")
    if blocked:
        found = (F.col(f"{side}_mark") for side in marks if side in blocked)
        columns["blocked"] = F.coalesce(*found, F.lit(0)).cast("tinyint")
    return events.select(*(column.alias(name) for name, column in columns.items()))


def weighted_kinds(ratings: Ratings) -> list[str]:
    """Returns the event kinds that have a weight, in the order by which they are numbered."""
    return sorted(map(folded, ratings.events.weights)) if ratings.events else []


def counter_columns(ratings: Ratings) -> list[str]:
    """Returns the events' column for each weighted counter. They are numbered by name."""
    names = list(map(folded, ratings.counters()))
    return [counter_column(sorted(names).index(name)) for name in names]


def event_kind(field: Field) -> Column:
    """Returns the text trimmed and in lower case, as `folded` does in Python. Null becomes ""."""
    text = F.coalesce(field.text(), F.lit(""))
    return F.lower(F.btrim(text, F.lit(" \t\r\n\u00a0\u3000")))


def _is_no_id(field: Field, listed: Sequence[str] | None) -> Column:
    """Whether the value is empty or a placeholder. `listed` is from `source.placeholder_ids`."""
    certain = placeholders.CERTAIN if field.is_text and listed != [] else ()
    if spellings := [*certain, *(listed or ())]:
        return field.is_empty() | field.id().isin(spellings)
    return field.is_empty()


def _basket_hash(field: Field) -> Column:
    """Hashes a basket id. An empty value, or a placeholder such as NULL, becomes null."""
    return F.when(~_is_no_id(field, None), F.xxhash64(F.coalesce(field.id(), field.text())))


def _status(
    cells: list[_Cell], source: Source, ratings: Ratings, window: Window, seen_window: Window
) -> Column:
    day, user, item = F.col("day"), F.col("user"), F.col("item")
    undecodable = is_undecodable(user) | is_undecodable(item) | is_undecodable(F.col("kind"))
    return (
        F.when(~seen_window.holds(day), statuses.OUTSIDE)
        .when(F.col("broken_by_bytes"), statuses.UNDECODABLE)
        .when(F.col(MALFORMED).isNotNull(), statuses.BROKEN)
        .when(F.col("anonymous"), statuses.ANONYMOUS)
        .when(_ignored(cells, ratings), statuses.IGNORED)
        .when(user.isNull() | item.isNull(), "an id is a float that is not an exact whole number")
        .when(undecodable, statuses.UNDECODABLE)
        .when(F.greatest(*map(F.octet_length, (user, item))) > MAX_ID_BYTES, LONG_ID)
        .when(F.lit(source.dated) & day.isNull(), statuses.BAD_TIME)
        .when(~window.holds(day), statuses.EARLIER)
        .when(_is_only_seen(ratings), statuses.UNRATED)
        .when(F.col("value").isNull(), _value_fault(cells))
        .when(F.lit(ratings.zero == "unrated") & (F.col("value") == 0), statuses.UNRATED)
        .otherwise(statuses.USED)
    )


def _value(cells: list[_Cell], ratings: Ratings) -> Column:
    """Returns the row's weighted sum, or its stars. Null if any part of it is unreadable."""
    if ratings.column:
        return cells[0].number
    terms = [F.when(cell.empty, 0.0).otherwise(cell.number * cell.weight) for cell in cells]
    if ratings.events:
        terms.append(_by_kind(ratings.events.numbers()))
    return reduce(add, terms) if terms else F.lit(0.0 if ratings.weights else 1.0)


def _by_kind(values: Mapping[str, float]) -> Column:
    """Looks up the row's kind. The result is null for any other kind."""
    pairs = (F.lit(part) for name, value in values.items() for part in (folded(name), value))
    return F.create_map(*pairs)[F.col("kind")]


def _ignored(cells: list[_Cell], ratings: Ratings) -> Column:
    """Whether the row's stars are empty, or its kind has weight 0 and it has no watched time."""
    if ratings.column:
        return cells[0].empty
    if not ratings.events:
        return F.lit(False)
    is_ignored = (_by_kind(ratings.events.numbers()) == 0) & ~_is_only_seen(ratings)
    return is_ignored & cells[-1].empty if ratings.watched else is_ignored


def _is_only_seen(ratings: Ratings) -> Column:
    kinds = ratings.events.seen_kinds() if ratings.events else []
    return F.col("kind").isin(kinds) if kinds else F.lit(False)


def _value_fault(cells: list[_Cell]) -> Column:
    faults = (
        F.when(~cell.empty & cell.number.isNull(), f"{cell.name} is not a number") for cell in cells
    )
    return F.coalesce(*faults, F.lit(statuses.UNKNOWN_KIND))
