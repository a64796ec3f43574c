"""Guesses a table's roles from its column names and a sample. A doubt becomes a question."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType

from recsys_spark.config.inputs import Table
from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, Field, Wanted
from recsys_spark.ingest.events import kind_of
from recsys_spark.ingest.files import format_of
from recsys_spark.ingest.tables import files_of, open_table
from recsys_spark.runs.storage import Location, as_pattern
from recsys_spark.starter.draft import Draft

_USER = (
    "user uid customer cust person member visitor client buyer reviewer account imei device 用户"
)
_ITEM = (
    "item iid product sku asin isbn stock goods content article movie film video artist track song "
    "album book game recipe place venue poi post news course app doc 商品"
)
_ID = "id code no number key uuid"
_TIME = "time timestamp ts date datetime day at created 时间"
_STARS = "rating ratings stars star score 评分"
_KIND = "event action behavior behaviour interaction type 行为"
_COUNT = "count cnt quantity qty weight plays playcount views clicks likes shares listens"
_KIND_WEIGHTS = {
    "dislike hide thumbsdown": -2,
    "impression exposure skip remove unlike unfollow cancel refund return": 0,
    "buy purchase order transaction checkout pay": 5,
    "comment share review": 4,
    "like love fav favorite favourite bookmark save follow cart addtocart collect": 3,
}
_ATTRIBUTE = "user account customer item product birth signup release"  # as in product_weight
_ENDINGS = ("", "s", "d", "ed", "led", "ped", "ing")
_SAMPLE_ROWS = 2000
_MOST_KINDS = 50


def guess_config(spark: SparkSession, draft: Draft, table: Table) -> None:
    """Fills in whatever the draft lacks."""
    if table.path:
        _check_one_table(spark, table)
    frame = open_table(spark, table, "source", Wanted({}))
    plain = (field.name for field in frame.schema if isinstance(field.dataType, AtomicType))
    free = [name for name in plain if name != MALFORMED]
    for role, words in (("user", _USER), ("item", _ITEM)):
        if not draft.get("source", role):
            draft.guess(("source", role), _id_column(free, role, words), "by its name")
        free = [name for name in free if name.lower() != draft.get("source", role).lower()]
    free = [name for name in free if not _named([name], _ATTRIBUTE) or _named([name], "rating")]
    sample = frame.limit(_SAMPLE_ROWS).cache()
    _guess_days(spark, draft, table, sample, free)
    if not draft.get("ratings"):
        _guess_ratings(draft, frame, sample, free)
    sample.unpersist()


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[^\W_]{3})id\b", " id", spaced))


def _named(columns: Sequence[str], words: str) -> list[str]:
    return [name for name in columns if set(_words(name)) & set(words.split())]


def _id_column(columns: Sequence[str], role: str, words: str) -> str:
    named = [name for name in columns if set(_words(name)) <= {*words.split(), *_ID.split()}]
    named = _named(named, words)
    best = _named(named, role) or _named(named, _ID) or named
    if len(best) == 1:
        return best[0]
    has_no_header = any(re.fullmatch(r"[\d.-]+", name) for name in columns)
    raise InputError(
        f"Which column is the {role}? Add --set source.{role}=NAME, with one of: "
        f"{', '.join(name[:40] for name in (best or columns)[:30])}."
        + " If the file has no header, add --set 'source.columns=[user, item, ...]'."
        * has_no_header
    )


def _check_one_table(spark: SparkSession, table: Table) -> None:
    """A data set's folder often holds several tables, or a split of one, and a README."""
    folder = Location(spark, str(table.path))
    files = [
        file for file in folder.children() if file.name[0] not in "._" and not file.is_folder()
    ]
    stems = {re.sub(r"^part-.*|[\d_-]+", "", file.name.split(".")[0].lower()) for file in files}
    if (
        len(stems) > 1
        and len(files) <= 20
        and len({_columns_of(spark, table, f) for f in files}) > 1
    ):
        names = sorted(file.name for file in files if "readme" not in file.name.lower())
        raise InputError(
            f"{folder.shown} holds different tables: {', '.join(names)}. "
            "Which is the behaviour log? Give that file's path, or a glob."
        )


def _columns_of(spark: SparkSession, table: Table, file: Location) -> frozenset[str] | None:
    if not (table.format or format_of(file.name)):
        return None
    one = table.model_copy(update={"path": as_pattern(str(file))})
    try:
        columns = open_table(spark, one, "source", Wanted({}, only_names=True)).columns
    except InputError:
        return None
    return frozenset(name.lower() for name in columns)


def _guess_days(
    spark: SparkSession, draft: Draft, table: Table, sample: DataFrame, columns: list[str]
) -> None:
    for name in () if draft.get("source", "partition") else _partition_columns(spark, table):
        for pattern in ("yyyy-MM-dd", "yyyyMMdd"):
            if name in columns and _share(sample, Field(sample, name).time(pattern)) == 1:
                partition = {"column": name, "format": pattern}
                draft.guess(("source", "partition"), partition, "the data is partitioned by day")
                columns = [other for other in columns if other != name]
    if draft.get("source", "time"):
        return
    times = [name for name in _named(columns, _TIME) if _holds_times(sample, name)]
    times = _named(times, "event timestamp") or times
    if len(times) > 1:
        raise InputError(
            f"Which is the event's time? Add --set source.time=NAME: {', '.join(times)}."
        )
    if times:
        why = "by its name and values; add window_days: 30 to use recent days only"
        draft.guess(("source", "time"), times[0], why)


def _holds_times(sample: DataFrame, name: str) -> bool:
    field = Field(sample, name)
    written = field.text().rlike(r"\d[/. -]\w+[/., -]+\d|\d年")
    return _share(sample, F.when(field.time(None).isNotNull() | written, True)) > 0.5


def _partition_columns(spark: SparkSession, table: Table) -> list[str]:
    if table.table:
        return [each.name for each in spark.catalog.listColumns(table.table) if each.isPartition]
    files = files_of(spark, table, "source")
    return files.partitions.columns[1:] if files and files.partitions else []


def _guess_ratings(draft: Draft, frame: DataFrame, sample: DataFrame, columns: list[str]) -> None:
    def numeric(words: str) -> list[str]:
        fields = (Field(sample, name) for name in _named(columns, words))
        is_number = r"(?i)^\s*([+-]?\d[\d.,]*|true|false|)\s*$"
        faults = ((field.name, F.when(~field.text().rlike(is_number), True)) for field in fields)
        return [name for name, fault in faults if _share(sample, fault) < 0.1]

    if stars := [name for name in numeric(_STARS) if _share(sample, Field(sample, name).raw) > 0.5]:
        why = "stars, by its name; for a count, use weights: {column: 1}"
        return draft.guess(("ratings", "column"), stars[0], why)
    if counters := numeric(_COUNT):
        weights = dict.fromkeys(counters, 1)
        draft.guess(
            ("ratings", "weights"), weights, "counters, by their names; weigh them as you like"
        )
    for name in _kind_columns(columns):
        kinds = frame.select(kind_of(Field(frame, name))).dropna().distinct().take(_MOST_KINDS + 1)
        if 0 < len(kinds) <= _MOST_KINDS:
            draft.guess(("ratings", "events", "column"), name, "the kind of event, by its name")
            weights = {kind: _weight_of(kind) for (kind,) in sorted(kinds) if kind}
            why = "by their names, and 1 where a name says nothing; 0 ignores a kind"
            return draft.guess(("ratings", "events", "weights"), weights, why)
    if not counters:
        draft.guess(("ratings",), {}, "no column looks like a weight, so each row counts 1")


def _kind_columns(columns: list[str]) -> list[str]:
    """Not device_type or event_time."""
    allowed = {*_KIND.split(), "name", "kind"}
    return [name for name in _named(columns, _KIND) if set(_words(name)) <= allowed]


def _weight_of(kind: str) -> int:
    stem = " ".join(word.removesuffix(end) for word in _words(kind) for end in _ENDINGS)
    return next((weight for words, weight in _KIND_WEIGHTS.items() if _named([stem], words)), 1)


def _share(sample: DataFrame, value: Column) -> float:
    """Of the rows in which the value is not null."""
    return sample.agg(F.avg(value.isNotNull().cast("int"))).collect()[0][0] or 0.0
