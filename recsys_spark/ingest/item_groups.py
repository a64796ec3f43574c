"""Reads the catalogue's groups, orders and durations, and checks them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Catalogue
from recsys_spark.config.schema import Config
from recsys_spark.dataset.content import numbered_labels
from recsys_spark.dataset.groups import Groups
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import InputError
from recsys_spark.ingest.catalogue import (
    group_names,
    is_missing,
    open_catalogue,
    release_days,
    title_column,
)
from recsys_spark.ingest.categories import as_array
from recsys_spark.kernels.arrays import Bools, Doubles, Ints
from recsys_spark.kernels.lists import kept_indptr, row_ids
from recsys_spark.tables.columns import MALFORMED, Field
from recsys_spark.tables.id_lists import require_readable

_MOST_MEMBERS = 5_000_000  # on the driver
_MOST_TRAITS = 40
_PLACEHOLDERS = "0", "-1"
_ISO_DATE = r"^\s*\d{4}-\d\d-\d\d"


def read_groups(spark: SparkSession, config: Config) -> Groups | None:
    """Returns None unless the config has `catalogue.group` or `ratings.watched`."""
    catalogue, has_durations = config.catalogue, bool(config.ratings.watched)
    if not (catalogue and (catalogue.group or has_durations)):
        return None
    table = open_catalogue(spark, catalogue)
    require_readable(table, catalogue, "catalogue", Field(table, catalogue.item))
    rows = _collect(table, catalogue, has_durations)
    if catalogue.group and rows["group"].null_count == len(rows):
        raise InputError(f"catalogue.group: '{catalogue.group}' is empty. Name another column.")
    if has_durations and rows["duration"].null_count == len(rows):
        raise InputError(
            f"catalogue.duration: '{catalogue.duration}' has no positive number. Check the column."
        )
    groups = _in_order(rows, catalogue.order)
    return replace(groups, rows=arrow.with_columns(groups.rows, traits=_distinctive(groups)))


def _collect(table: DataFrame, catalogue: Catalogue, with_single_items: bool) -> pa.RecordBatch:
    """Returns a row for each member, with the columns that `Groups` and `_in_order` need."""
    null, group = F.lit(None), group_names(table, catalogue)
    places = {f"order{at}": _place(Field(table, name)) for at, name in enumerate(catalogue.order)}
    duration = Field(table, catalogue.duration).number() if with_single_items else null  # type: ignore[arg-type]
    columns = {
        "id": Field(table, catalogue.item).id(),
        "group": group,
        **{name: F.when(group.isNotNull(), each) for name, each in places.items()},
        "released": release_days(table, catalogue) if catalogue.released else null.cast("int"),
        "duration": F.when(duration > 0, duration).cast("double"),
        "traits": F.when(group.isNotNull(), _traits(table, catalogue)),
        "fault": _fault(table, catalogue, group, with_single_items),
    }
    rows = table.where(F.col(MALFORMED).isNull()).select(*columns.values()).toDF(*columns)
    rows = rows.dropna(subset=["id", *["group"] * (not with_single_items)])
    differs = [F.min(name) != F.max(name) for name in ("group", *places)]
    merged = rows.groupBy("id").agg(
        *(F.min(name).alias(name) for name in [*columns][1:]),
        F.greatest(*differs, F.lit(False), F.lit(False)).alias("is_ambiguous"),
    )
    found = from_frame(merged).collect(_MOST_MEMBERS + 1)
    if len(found) > _MOST_MEMBERS:
        raise InputError(
            f"catalogue.group and ratings.watched take up to {_MOST_MEMBERS:,} items. "
            "Narrow the catalogue with `sql`."
        )
    if len(faults := found["fault"].drop_null()):
        raise InputError(faults.sort()[0].as_py())
    if len(twice := found["id"].filter(found["is_ambiguous"])):
        raise InputError(
            f"catalogue.group: the item {twice.sort()[0].as_py()!r} has rows with different groups "
            "or places in the order. Give each item one."
        )
    return found


def _place(field: Field) -> Column:
    """A number, or a date as a number."""
    is_date = field.text().rlike(_ISO_DATE)
    return F.when(is_date, field.time(None).cast("double")).otherwise(field.number())


def _fault(table: DataFrame, catalogue: Catalogue, group: Column, has_durations: bool) -> Column:
    """Returns the error message for a row with an unreadable order or duration, or else null."""

    def message(key: str, field: Field, value: Column, fix: str) -> Column:
        start, end = F.lit(f"catalogue.{key}: '"), F.lit(f"' in '{field.name}' {fix}")
        text = F.concat(start, F.substring(field.text(), 1, 40), end)
        return F.when(value.isNull() & ~is_missing(field), text)

    faults = [F.lit(None).cast("string")]
    for field in (Field(table, name) for name in catalogue.order):
        fix = "can't be sorted. Give numbers or dates, and leave a special's empty."
        faults.append(F.when(group.isNotNull(), message("order", field, _place(field), fix)))
    if has_durations:
        field, fix = Field(table, str(catalogue.duration)), "is no number. Write it as 1320."
        faults.append(message("duration", field, field.number(), fix))
    return F.coalesce(*faults)


def _traits(table: DataFrame, catalogue: Catalogue) -> Column:
    """Returns the values of the attributes, and the words of the title."""
    parts = [F.array().cast("array<string>")]
    for name in catalogue.attributes:
        labels = as_array(table, name)
        text = Field(table, name).text() if labels is None else F.array_join(labels, "|")
        parts.append(F.array(F.concat(F.lit(f"{name}="), F.lower(F.trim(text)))))
    if title := title_column(table, catalogue):
        text = F.lower(F.coalesce(Field(table, title).text(), F.lit("")))
        parts.append(F.array_remove(F.split(text, r"[^\p{L}\p{N}]+"), ""))
    return F.slice(F.array_distinct(F.array_compact(F.concat(*parts))), 1, _MOST_TRAITS)


def _in_order(rows: pa.RecordBatch, order: list[str]) -> Groups:
    """Puts each group's episodes first and in order, and any other members by their ids."""
    rows = rows.sort_by([("group", "ascending"), ("id", "ascending")])
    named = rows["group"].dictionary_encode()
    numbers = named.indices.fill_null(-1).to_numpy()
    numbers = np.where(numbers < 0, len(rows) + np.arange(len(rows)), numbers).astype(np.int32)
    places = [arrow.to_numpy(rows[f"order{at}"]) for at in range(len(order))]
    is_episode = _has_a_place(numbers, places, rows["id"], order)
    _check_no_placeholder(named, is_episode)
    keys = np.array([numbers, ~is_episode, *(np.nan_to_num(each) * is_episode for each in places)])
    by_place = np.lexsort(keys[::-1])
    rows, keys, is_episode = rows.take(by_place), keys[:, by_place], is_episode[by_place]
    if len(same := np.flatnonzero(~np.diff(keys).any(axis=0) & is_episode[1:])):
        first, second = rows.slice(same[0], 2).to_pylist()
        raise InputError(
            f"catalogue.order: {first['id']!r} and {second['id']!r} have the same "
            f"{' and '.join(order)} in the group {first['group']!r}. Correct one, add a column "
            "such as the season to `order`, or leave a special's number empty."
        )
    leads = rows["id"].take(np.searchsorted(keys[0], keys[0]))
    columns = {"index": np.arange(len(rows), dtype=np.int32), "id": rows["id"], "lead": leads}
    others = {name: rows[name] for name in ("released", "duration", "traits")}
    return Groups(pa.record_batch({**columns, "is_episode": is_episode, **others}))


def _has_a_place(groups: Ints, places: list[Doubles], ids: pa.Array, order: list[str]) -> Bools:
    """A special lacks the last value of the order that others of its group have, or is in season 0.

    A column that is empty throughout a group does not count there.
    """

    def in_group(flags: Bools) -> Bools:
        return np.asarray(np.bincount(groups, flags)[groups] > 0)

    has_some, lacks_one = np.zeros((2, len(groups)), bool)
    for name, is_known in zip(order, (~np.isnan(each) for each in places), strict=True):
        if (is_unsortable := lacks_one & is_known).any():
            raise InputError(
                f"catalogue.order: {ids[int(is_unsortable.argmax())].as_py()!r} can't be sorted. "
                f"It has its {name}, but no {order[0]} as others of its group have. Fill that in, "
                f"or for a special leave the {name} empty too."
            )
        has_some |= is_known
        lacks_one |= ~is_known & in_group(is_known)
    if len(places) > 1:
        lacks_one |= (places[0] == 0) & in_group(places[0] > 0)
    return has_some & ~lacks_one


def _check_no_placeholder(names: pa.DictionaryArray, is_episode: Bools) -> None:
    """If all films had the series 0, a list would hold one film."""
    sizes = np.bincount(names.indices.filter(~is_episode).drop_null().to_numpy(), minlength=2)
    (second, most), name = np.sort(sizes)[-2:], names.dictionary[sizes.argmax() :][:1].to_pylist()
    if most >= max(10, 3 * second) and name[0] in _PLACEHOLDERS:
        raise InputError(
            f"catalogue.group: {most:,} items have the group {name[0]}, of which a list could hold "
            "only one. Leave it empty for an item without a group, as with nullif in `sql`."
        )


def _distinctive(groups: Groups) -> pa.Array:
    """Returns each variant's traits, without those that its whole group has."""
    traits = numbered_labels(groups.rows["traits"])
    owners = groups.by_member[row_ids(traits)].astype(np.int64)
    _, pairs, counts = np.unique(
        owners << 32 | traits.items, return_inverse=True, return_counts=True
    )
    kept = (counts[pairs] < np.diff(groups.starts)[owners]) & (groups.episodes[owners] == 0)
    names = pc.filter(groups.rows["traits"].flatten(), kept)
    return arrow.to_lists(kept_indptr(traits.indptr, kept), names)
