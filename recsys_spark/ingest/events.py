"""Turns the source's rows into events, and says of each row that isn't one why not."""

from functools import reduce
from operator import add

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.fields import MAX_ID_BYTES
from recsys_spark.config.inputs import Events, Ratings, Source
from recsys_spark.ingest.columns import MALFORMED, Field, folded
from recsys_spark.ingest.encodings import is_undecodable
from recsys_spark.ingest.source import Window, configured_columns, event_time

# A row's fate. Any other fate is the reason for which it was rejected.
USED = "used"
OUTSIDE = "outside_window"
ANONYMOUS = "anonymous"
IGNORED = "ignored"
EARLIER = "earlier"  # before the window, but recent enough to count as seen
SKIPPED = (OUTSIDE, EARLIER, ANONYMOUS, IGNORED)

UNDECODABLE = "undecodable text"
UNKNOWN_KIND = "unknown event kind"
LONG_ID = f"an id is longer than {MAX_ID_BYTES:,} bytes"
BROKEN = "wrong number of fields, or broken JSON"
BAD_TIME = "unreadable time"


def read_events(
    rows: DataFrame, source: Source, ratings: Ratings, window: Window, seen_window: Window
) -> DataFrame:
    """A row for each row: user, item, time, day, value, kind, fate, and `written`, its own text."""
    user, item = Field(rows, source.user), Field(rows, source.item)
    time = event_time(rows, source)
    kind = kind_of(Field(rows, ratings.events.column)) if ratings.events else None
    names = dict.fromkeys(map(folded, configured_columns(source, ratings).values()))
    written = [Field(rows, name) for name in names]
    # Each step has a select of its own, so that Spark parses a value once.
    parsed = rows.select(
        user.id().alias("user"),
        item.id().alias("item"),
        time.alias("time"),
        _value(rows, ratings, kind).alias("value"),
        (F.lit(None).cast("string") if kind is None else kind).alias("kind"),
        (user.is_empty() | item.is_empty()).alias("anonymous"),
        _ignored(rows, ratings, kind).alias("ignored"),
        _value_fault(rows, ratings).alias("value_fault"),
        F.col(MALFORMED),
        # JSON gives up on the whole line. Matching decodes it, as `contains` doesn't.
        (F.col(MALFORMED).rlike("\ufffd") & F.lit(not user.separator)).alias("broken_by_bytes"),
        F.struct(*(field.text().alias(field.name) for field in written)).alias("written"),
    ).withColumn("day", F.to_date("time"))
    fate = _fate(source, window, seen_window).alias("fate")
    return parsed.select("user", "item", "time", "day", "value", "kind", fate, "written")


def kind_of(field: Field) -> Column:
    """As `folded` has it."""
    return F.lower(F.btrim(field.text(), F.lit(" \t\r\n\u00a0\u3000")))


def _fate(source: Source, window: Window, seen_window: Window) -> Column:
    day, user, item = F.col("day"), F.col("user"), F.col("item")
    return (
        F.when(~seen_window.holds(day), OUTSIDE)
        .when(F.col("broken_by_bytes"), UNDECODABLE)
        .when(F.col(MALFORMED).isNotNull(), BROKEN)
        .when(F.col("anonymous"), ANONYMOUS)
        .when(F.col("ignored"), IGNORED)
        .when(user.isNull() | item.isNull(), "an id is a float that is not an exact whole number")
        .when(
            is_undecodable(user) | is_undecodable(item) | is_undecodable(F.col("kind")), UNDECODABLE
        )
        .when(F.greatest(*map(F.octet_length, (user, item))) > MAX_ID_BYTES, LONG_ID)
        .when(F.lit(source.dated) & day.isNull(), BAD_TIME)
        .when(~window.holds(day), EARLIER)
        .when(F.col("value").isNull(), F.coalesce("value_fault", F.lit(UNKNOWN_KIND)))
        .otherwise(USED)
    )


def _value(rows: DataFrame, ratings: Ratings, kind: Column | None) -> Column:
    """What the row adds to its pair, or its stars. Null if a part of it cannot be read."""
    if ratings.column:
        return Field(rows, ratings.column).number()
    terms = [
        F.when(counter.is_empty(), 0.0).otherwise(counter.number() * weight)
        for counter, weight in _counters(rows, ratings)
    ]
    if ratings.events and kind is not None:
        terms.append(_weight_of(kind, ratings.events))
    return reduce(add, terms) if terms else F.lit(0.0 if ratings.weights else 1.0)


def _counters(rows: DataFrame, ratings: Ratings) -> list[tuple[Field, float]]:
    weights = ratings.weights or {}
    return [(Field(rows, name), weight) for name, weight in weights.items() if weight]


def _weight_of(kind: Column, events: Events) -> Column:
    pairs = (
        F.lit(part) for name, weight in events.weights.items() for part in (folded(name), weight)
    )
    return F.create_map(*pairs)[kind]


def _ignored(rows: DataFrame, ratings: Ratings, kind: Column | None) -> Column:
    """A kind of weight 0, or a row without stars."""
    if ratings.column:
        return Field(rows, ratings.column).is_empty()
    if ratings.events and kind is not None:
        return _weight_of(kind, ratings.events) == 0
    return F.lit(False)


def _value_fault(rows: DataFrame, ratings: Ratings) -> Column:
    fields = [field for field, _ in _counters(rows, ratings)]
    fields += [Field(rows, ratings.column)] if ratings.column else []
    faults = [
        F.when(~field.is_empty() & field.number().isNull(), f"{field.name} is not a number")
        for field in fields
    ]
    return F.coalesce(*faults, F.lit(None).cast("string"))
