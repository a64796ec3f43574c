"""Reads the item catalogue: its titles, and the table of content that `dataset.content` defines."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType

from recsys_spark.config.inputs import Catalogue
from recsys_spark.dataset.content import CATEGORIES, LABELS, NUMBER, RELEASED, TEXT, column_for
from recsys_spark.engine.spark.run_settings import use_time_zone
from recsys_spark.errors import InputError
from recsys_spark.ingest.categories import as_array, as_labels, read_categories, split_at
from recsys_spark.tables.columns import MALFORMED, ColumnSpec, Field, folded
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.listing import file_name, shown
from recsys_spark.tables.notation import with_notation
from recsys_spark.tables.opening import open_table

# The driver reads the words, so a large catalogue gives fewer characters of each text.
_TITLE_CHARACTERS, _FEWEST_CHARACTERS, _MOST_CHARACTERS = 200, 60, 2000
_CHARACTERS_OF_ALL_KEYWORDS = 60_000_000
_CHARACTERS_WITH_MARKUP = 20_000
_MARKUP = r"(?is)<(script|style)\b.*?(</\1>|$)|</?[a-z!][^<>]*>|https?://\S+"

_MOST_LABELS, _LABEL_CHARACTERS = 50, 200  # of an item's attribute
_ROWS_SAMPLED, _SHARE_OF_NUMBERS = 2000, 0.9
_MISSING = "", "null", "nan", "nat", "n/a", "\\n"


def column_spec(catalogue: Catalogue, has_other_use: bool = True) -> ColumnSpec:
    named = catalogue.model_dump(
        include={"item", "title", "categories", "released", "group", "duration"}
    )
    for key in ("keywords", "attributes", "order"):
        names = getattr(catalogue, key)
        named |= {key + f"[{at}]" * (len(names) > 1): name for at, name in enumerate(names)}
    # A catalogue that gives no content and that no condition reads must at least have titles.
    if not (has_other_use or any(name for key, name in named.items() if key != "item")):
        named["title"] = "title"
    columns = {f"catalogue.{key}": name for key, name in named.items() if name}
    return ColumnSpec(columns, ids=[catalogue.item])


def read_titles(spark: SparkSession, catalogue: Catalogue) -> DataFrame:
    """Returns a row for each item. Columns: item, and its most frequent title, or null."""
    table = open_table(spark, catalogue, "catalogue", column_spec(catalogue))
    name = title_column(table, catalogue)
    title = Field(table, name).text() if name else F.lit(None).cast("string")
    rows = table.groupBy(Field(table, catalogue.item).id().alias("item"), title.alias("title"))
    most_often = F.max(F.when(F.col("title").isNotNull(), F.struct("count", "title")))["title"]
    return rows.count().groupBy("item").agg(most_often.alias("title"))


def title_column(table: DataFrame, catalogue: Catalogue) -> str | None:
    plain = (folded(each.name) for each in table.schema if isinstance(each.dataType, AtomicType))
    return catalogue.title or ("title" if "title" in plain else None)


def look_up_titles(
    spark: SparkSession, catalogue: Catalogue | None, items: list[str]
) -> dict[str, str]:
    """Maps those of `items` that the catalogue has to their titles."""
    if catalogue is None:
        return {}
    with explaining_read_failures():
        titles = read_titles(spark, catalogue).where(F.col("item").isin(items))
        return dict(map(tuple, titles.dropna().collect()))


def read_content(
    spark: SparkSession, catalogue: Catalogue, zone: str = "UTC", members: DataFrame | None = None
) -> DataFrame:
    """Returns a row for each item, with text and not yet terms. It always has `categories`.

    An item with several rows has all their labels and texts, the mean of their numbers, and the
    earliest of their releases. `zone` is the time zone in which days begin.

    `members` has the id and the lead of the groups' members. Each then gets the content of its
    whole group. An item that has joined a group since is left out.
    """
    table = open_catalogue(spark, catalogue)
    item, columns = Field(table, catalogue.item), {CATEGORIES: F.array().cast("array<string>")}
    if catalogue.categories:
        columns[CATEGORIES] = as_labels(read_categories(table, catalogue))
    elif catalogue.attributes or catalogue.released:  # rules depend on these too
        require_readable(table, catalogue, "catalogue", item)
    columns |= _texts(table, catalogue) | _attributes(table, catalogue.attributes)
    if catalogue.released:
        use_time_zone(spark, zone)
        columns[RELEASED] = release_days(table, catalogue)
    ids = item.id(), group_names(table, catalogue)
    rows = table.where(F.col(MALFORMED).isNull()).select(*ids, *columns.values())
    rows = rows.toDF("id", "group", *columns).dropna(subset="id")
    merged = [_merged(name).alias(name) for name in columns]
    if members is None or not catalogue.group:
        return rows.groupBy("id").agg(*merged)
    rows = rows.join(members.select("id", "lead"), "id", "left")
    rows = rows.where("lead is not null or `group` is null")
    rows = rows.withColumn("lead", F.coalesce("lead", "id"))
    if catalogue.released:  # a member without a date has always been there, and so has its group
        merged[-1] = F.when(F.count(RELEASED) == F.count("*"), F.min(RELEASED)).alias(RELEASED)
    whole = rows.groupBy("lead").agg(F.collect_set("id").alias("ids"), *merged)
    return whole.select(F.explode("ids").alias("id"), *columns)


def open_catalogue(spark: SparkSession, catalogue: Catalogue) -> DataFrame:
    """Opens the table, with the notation of its numbers and dates."""
    table = open_table(spark, catalogue, "catalogue", column_spec(catalogue))
    durations = [catalogue.duration] if catalogue.duration else []
    plain = [name for name in catalogue.attributes if as_array(table, name) is None]
    times = [catalogue.released] if catalogue.released and not catalogue.time_format else []
    numbers = list(dict.fromkeys([*plain, *durations]))
    wanted = ColumnSpec({}, numbers=numbers, weighted=durations, times=times)
    return with_notation(table, catalogue, "catalogue", wanted)


def group_names(table: DataFrame, catalogue: Catalogue) -> Column:
    """Returns each row's group, or null."""
    if not catalogue.group:
        return F.lit(None).cast("string")
    field = Field(table, catalogue.group)
    is_none = is_missing(field) | F.lower(F.trim(field.text())).isin("none", "-")
    return F.when(~is_none, F.trim(F.coalesce(field.id(), field.text())))


def _merged(name: str) -> Column:
    if name == RELEASED:
        return F.min(name)
    if name.startswith(NUMBER):
        return F.avg(name)
    if name.startswith(TEXT):
        return F.substring(
            F.array_join(F.sort_array(F.collect_set(name)), " "), 1, _MOST_CHARACTERS
        )
    return F.sort_array(F.array_distinct(F.flatten(F.collect_list(name))))


def _texts(table: DataFrame, catalogue: Catalogue) -> dict[str, Column]:
    """Returns the start of the title and of each column of keywords, without markup."""
    title = title_column(table, catalogue)
    lengths = {title: _TITLE_CHARACTERS} if title else {}
    if catalogue.keywords:
        room = _CHARACTERS_OF_ALL_KEYWORDS // max(1, table.count() * len(catalogue.keywords))
        length = min(max(room, _FEWEST_CHARACTERS), _MOST_CHARACTERS)
        lengths |= dict.fromkeys(catalogue.keywords, length)
    texts = {}
    for name, length in lengths.items():
        words = as_array(table, name)
        text = Field(table, name).text() if words is None else F.array_join(words, " ")
        text = F.regexp_replace(F.substring(text, 1, _CHARACTERS_WITH_MARKUP), _MARKUP, " ")
        texts[column_for(TEXT, name)] = F.substring(F.regexp_replace(text, r"\s+", " "), 1, length)
    return texts


def _attributes(table: DataFrame, names: list[str]) -> dict[str, Column]:
    """Every attribute gives labels, since a whole number may be an id. Numbers also give values.

    The label of a number with decimals, such as a price, is the band that it lies in.
    """
    columns, labels = {}, {name: as_array(table, name) for name in names}
    fields = {name: Field(table, name) for name in names if labels[name] is None}
    for name, numbers in _sampled_numbers(table, fields).items():
        value = fields[name].number()
        labels[name] = split_at(fields[name].text(), "|")
        if numbers:
            columns[column_for(NUMBER, name)] = value
            label = _number_label(value, all(map(float.is_integer, numbers)))
            labels[name] = F.when(value.isNull(), labels[name]).otherwise(F.array(label))
    for name, own in labels.items():
        assert own is not None
        known = F.filter(as_labels(own), lambda each: ~each.isin(*_MISSING))
        columns[column_for(LABELS, name)] = F.transform(
            F.slice(known, 1, _MOST_LABELS), lambda each: F.substring(each, 1, _LABEL_CHARACTERS)
        )
    return columns


def _number_label(value: Column, is_whole: bool) -> Column:
    if is_whole:
        return value.cast("long").cast("string")
    band = F.signum(value) * F.pow(F.lit(2), F.round(2 * F.log2(F.abs(value))) / 2)
    return F.concat(F.lit("about "), F.format_number(F.when(value == 0, 0).otherwise(band), 2))


def _sampled_numbers(table: DataFrame, fields: dict[str, Field]) -> dict[str, list[float]]:
    """Returns each column's first values if nearly all are numbers, and otherwise none."""
    found = {}
    for name, field in fields.items():
        filled = table.where(~is_missing(field)).select(field.number()).take(_ROWS_SAMPLED)
        numbers = [value for (value,) in filled if value is not None]
        found[name] = numbers if len(numbers) >= _SHARE_OF_NUMBERS * len(filled) else []
    return found


def check_releases(spark: SparkSession, catalogue: Catalogue) -> None:
    """Finds an unreadable release date before any training."""
    only_dates = catalogue.model_copy(update={"attributes": []})
    release_days(open_catalogue(spark, only_dates), only_dates)


def read_releases(spark: SparkSession, catalogue: Catalogue, zone: str) -> DataFrame:
    """Returns each item's own release, whatever its group's is. Columns: id, released."""
    others: dict[str, object] = {
        "title": None,
        "categories": None,
        "keywords": [],
        "attributes": [],
    }
    return read_content(spark, catalogue.model_copy(update=others), zone).select("id", RELEASED)


def release_days(table: DataFrame, catalogue: Catalogue) -> Column:
    """Returns the days since 1970. An unreadable one is an error, since it may lie ahead."""
    field = Field(table, str(catalogue.released))
    time = field.time(catalogue.time_format)
    file = file_name(table) if catalogue.path else F.lit("")
    if bad := table.where(time.isNull() & ~is_missing(field)).select(file, field.text()).first():
        raise InputError(
            f"catalogue.released: {shown(bad[0]) or 'the table'} has {bad[1][:40]!r} in "
            f"'{field.name}', which is no date. Write it as 2026-03-15, leave it empty, or set "
            "catalogue.time_format."
        )
    return F.unix_date(F.to_date(time))


def is_missing(field: Field) -> Column:
    return field.raw.isNull() | F.lower(F.trim(field.text())).isin(*_MISSING)
