"""Takes a random sample of bounded size from a whole table."""

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DoubleType, FloatType, NumericType

from recsys_spark.cli.starter.profiles import MOST_KINDS, TableSample
from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.storage.location import Location, as_pattern
from recsys_spark.errors import InputError
from recsys_spark.ingest.events import event_kind
from recsys_spark.tables.columns import MALFORMED, TIME_TYPES, ColumnSpec, Field, folded, quoted
from recsys_spark.tables.failures import are_garbled, not_decodable
from recsys_spark.tables.files import detect_format
from recsys_spark.tables.nesting import names_in, plain_arrays, with_arrays_expanded
from recsys_spark.tables.opening import open_table, table_files

_MOST_ROWS = 20_000
_MOST_CELLS = 500_000
_MOST_CHARACTERS = 100
_ROWS_COMPARED = 1000


def take_sample(
    spark: SparkSession, table: InputTable, configured: Mapping[str, str], key: str = "source"
) -> TableSample:
    """Samples the table's rows as text.

    `configured` maps config keys to column names. A nested name selects the array to explode.
    """
    if key == "source" and table_files(spark, table, key):
        _check_one_table(spark, table)
    frame = open_table(spark, table, key, ColumnSpec({}))
    found = set(map(folded, frame.columns))
    if any("." in name and folded(name) not in found for name in configured.values()):
        frame = open_table(spark, table, key, ColumnSpec(configured))
    frame = _with_ids_expanded(frame, configured)
    frame = frame.where(F.col(MALFORMED).isNull())
    if key == "catalogue":  # its arrays are lists of labels
        arrays = {
            name: F.col(quoted(name)).cast("array<string>") for name in plain_arrays(frame.schema)
        }
        for name, each in arrays.items():
            frame = frame.withColumn(name, F.array_join(each, "|"))
    plain = (field.name for field in frame.schema if isinstance(field.dataType, AtomicType))
    names = [name for name in plain if name != MALFORMED]
    if are_garbled(names):
        raise not_decodable("The header", table, key)
    size = min(_MOST_ROWS, _MOST_CELLS // max(len(names), 1))
    drawn = frame.select(F.struct(*map(quoted, names)), F.rand(0)).toDF("row", "draw")
    drawn = drawn.orderBy("draw").limit(size).select("row.*")  # only these rows become text
    cells = drawn.select(F.array(*(_as_text(Field(drawn, name).text()) for name in names)))
    rows = pd.DataFrame([row for (row,) in cells.collect()], columns=names)
    fields = names_in(frame.schema)
    parents = {name.rpartition(".")[0] for name in fields}
    nested = [name for name in fields if name not in {*names, *parents, MALFORMED}]
    partitions = _partition_columns(spark, table)
    if len(rows) < size:
        return TableSample(rows, {}, partitions, nested)
    return TableSample(rows, _extremes(frame, rows), partitions, nested, partial(_all_kinds, frame))


def _with_ids_expanded(frame: DataFrame, configured: Mapping[str, str]) -> DataFrame:
    """Explodes a configured array of ids, and those that are as long as it in the first rows."""
    arrays = plain_arrays(frame.schema)
    wanted = {folded(configured.get(key, "")) for key in ("source.user", "source.item")}
    if not (ids := [name for name in arrays if folded(name) in wanted]):
        return frame
    sizes = {name: F.coalesce(F.array_size(quoted(name)), F.lit(0)) for name in arrays}
    rows = frame.select(F.col(MALFORMED).isNull(), *sizes.values()).take(_ROWS_COMPARED)
    lengths = pd.DataFrame([row[1:] for row in rows if row[0]], columns=arrays)
    alike = [name for name in arrays if (lengths[name] != lengths[ids[0]]).mean() <= 0.01]
    spec = ColumnSpec({name: name for name in (*ids, *alike)}, expanded=ids)
    return with_arrays_expanded(frame, spec)


def _as_text(value: Column) -> Column:
    return F.substring(value.cast("string"), 1, _MOST_CHARACTERS)


def _extremes(frame: DataFrame, sample: pd.DataFrame) -> dict[str, list[str]]:
    """Finds each column's lowest and highest value, in one job.

    Text is also compared as numbers, unless the sample shows that it holds none.
    """
    ends = []
    for name in sample.columns:
        field, values = Field(frame, name), sample[name].dropna().str.strip()
        if isinstance(kind := frame.schema[name].dataType, NumericType | TIME_TYPES):
            is_float = isinstance(kind, FloatType | DoubleType)  # to Spark, NaN is the highest
            known = F.when(~F.isnan(field.raw), field.raw) if is_float else field.raw
            found = [F.min(known), F.max(known)]
        else:
            text = F.nullif(F.trim(_as_text(field.text())), F.lit(""))
            found = [F.min(text), F.max(text)]
            if not values.str.match(r"[^\W\d]").all() or values.empty:
                number = F.expr(f"nanvl(try_cast(string({quoted(name)}) as double), null)")
                found += [F.min_by(text, number), F.max_by(text, number)]
        ends.append(F.array_compact(F.array(*map(_as_text, found))))
    return dict(zip(sample.columns, frame.select(*ends).collect()[0], strict=True))


def _all_kinds(frame: DataFrame, name: str) -> list[str]:
    kinds = frame.select(event_kind(Field(frame, name)).alias("kind"))
    return [kind for (kind,) in kinds.distinct().take(MOST_KINDS + 1)]


def _partition_columns(spark: SparkSession, table: InputTable) -> list[str]:
    if table.table:
        return [each.name for each in spark.catalog.listColumns(table.table) if each.isPartition]
    files = table_files(spark, table, "source")
    return files.partition_columns if files else []


def _check_one_table(spark: SparkSession, table: InputTable) -> None:
    """Refuses a folder of different tables, as downloaded data sets often are."""
    folder = Location(spark, str(table.path))
    files = [
        file for file in folder.children() if file.name[0] not in "._" and not file.is_folder()
    ]
    stems = {re.sub(r"^part-.*|[\d_-]+", "", file.name.split(".")[0].lower()) for file in files}
    may_differ = len(stems) > 1 and len(files) <= 20
    if may_differ and len({_column_names(spark, table, file) for file in files}) > 1:
        names = sorted(file.name for file in files if "readme" not in file.name.lower())
        raise InputError(
            f"{folder.shown} holds different tables: {', '.join(names)}. "
            "Which is the behaviour log? Give that file's path, or a glob."
        )


def _column_names(spark: SparkSession, table: InputTable, file: Location) -> frozenset[str] | None:
    if not (table.format or detect_format(file.name)):
        return None
    one = table.model_copy(update={"path": as_pattern(str(file))})
    try:
        columns = open_table(spark, one, "source", ColumnSpec({}, only_names=True)).columns
    except InputError:
        return None
    return frozenset(name.lower() for name in columns)
