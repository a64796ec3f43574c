"""Reads Delta and Iceberg tables, each at one snapshot, however often and late it is read.

Spark would look for a table's newest commit at each query. So the current version is looked up
when the table is first opened, and every read travels to that version, or fails.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.fields import LakeFormat
from recsys_spark.engine.spark import connectors
from recsys_spark.engine.spark.frames import analysed
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.run_settings import prepare_time_travel
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError, first_line
from recsys_spark.masking import masked
from recsys_spark.tables.catalog import full_name, quoted_path
from recsys_spark.tables.columns import quoted
from recsys_spark.tables.iceberg import MAIN, IcebergTable
from recsys_spark.tables.sql_names import split_name

_SELECTOR = re.compile(r"branch_(?P<branch>.+)|(tag|snapshot_id|at_timestamp)_.+")


class Snapshot(NamedTuple):
    format: LakeFormat
    version: str  # Delta's version or Iceberg's snapshot id, which is too long for a JSON number
    schema_id: int | None = None  # Iceberg's, which changes without a new snapshot


Snapshots = dict[str, Snapshot]  # by the table's masked name or path

_pinned: WeakKeyDictionary[SparkSession, Snapshots] = WeakKeyDictionary()
_last_checks: WeakKeyDictionary[SparkSession, list[Callable[[], None]]] = WeakKeyDictionary()


@contextmanager
def pinning(spark: SparkSession, snapshots: Snapshots) -> Iterator[None]:
    """In the block, tables are read at these snapshots, and others are added when first opened."""
    _pinned[spark], _last_checks[spark] = snapshots, []
    try:
        yield
        for check in _last_checks[spark]:
            check()
    finally:
        del _pinned[spark], _last_checks[spark]


def read_path(location: Location, kind: LakeFormat, key: str) -> DataFrame:
    spark, uri = location.spark, str(location)
    if kind == "iceberg" and not (location / "metadata/version-hint.text").exists():
        raise InputError(
            f"{key}.path: {location.shown} is an Iceberg table whose catalog alone knows its "
            f"current state. Name it with {key}.table."
        )
    connectors.require(spark, kind, f"{key}.path")

    def read(snapshot: Snapshot) -> DataFrame:
        with _time_travel(spark, location.shown, snapshot):
            reader = spark.read.format(kind).option("versionAsOf", snapshot.version)
            return analysed(reader.load(uri))

    if kind == "delta":
        return read(_pin_delta(spark, location.shown, quoted_path("delta", uri)))
    table = IcebergTable.at(spark, uri)
    label = _with_branch(location.shown, branch := table.default_branch())
    if branch != MAIN:
        _watch(spark, label, table, branch)
        return spark.read.format(kind).load(uri)
    if snapshot := _pin_iceberg(spark, label, table, branch):
        return table.in_schema(read(snapshot), snapshot.version, snapshot.schema_id)
    return spark.read.format(kind).load(uri).limit(0)


def read_name(spark: SparkSession, name: str, kind: LakeFormat) -> str | DataFrame:
    """Returns what a query must read in place of the table: SQL that names it, or a DataFrame."""
    if kind == "iceberg":
        return _read_iceberg(spark, name)
    label = _label(spark, name, full_name(spark, name))
    return _travel(spark, name, _pin_delta(spark, label, name))[0]


def _read_iceberg(spark: SparkSession, written: str) -> str | DataFrame:
    table = IcebergTable.named(spark, written)
    name, branch, (*before, last) = written, None, split_name(written)
    table.refresh()
    if not table.name.endswith(f".{last}") and (selector := _SELECTOR.fullmatch(last)):
        name, branch = ".".join(map(quoted, before)), selector[1]
        if not branch or not table.head(branch):  # a fixed version, or one that Spark will refuse
            return written
    if table.holds_metadata:
        return written
    branch = branch or table.default_branch()
    label = _label(spark, written, _with_branch(table.name, branch))
    if table.default_branch() != MAIN:
        _watch(spark, label, table, branch)
        return written
    if not (snapshot := _pin_iceberg(spark, label, table, branch)):
        return spark.table(name).limit(0)
    clause, rows = _travel(spark, name, snapshot)
    evolved = table.in_schema(rows, snapshot.version, snapshot.schema_id)
    return clause if evolved is rows and name == written else evolved


def _with_branch(table: str, branch: str) -> str:
    return table if branch == MAIN else f"{table}.branch_{branch}"


def _label(spark: SparkSession, written: str, full: str) -> str:
    """Returns the table's name in the manifest. Release 0.3 recorded it as it was written."""
    return written if masked(written) in _pinned.get(spark, {}) else full


def _pin_delta(spark: SparkSession, label: str, name: str) -> Snapshot:
    snapshots = _pinned.get(spark, {})
    if masked(label) not in snapshots:
        (newest,) = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()
        snapshots[masked(label)] = Snapshot("delta", str(newest["version"]))
    return snapshots[masked(label)]


def _pin_iceberg(
    spark: SparkSession, label: str, table: IcebergTable, branch: str
) -> Snapshot | None:
    """Returns the pinned snapshot, or None for a table that has no commit yet."""
    snapshots = _pinned.get(spark, {})
    if masked(label) not in snapshots and (head := table.head(branch)):
        snapshots[masked(label)] = Snapshot("iceberg", head, table.schema_id)
    return snapshots.get(masked(label))


def _watch(spark: SparkSession, label: str, table: IcebergTable, branch: str) -> None:
    """Checks that the branch is still at its snapshot, both now and after the reading has ended.

    Iceberg allows no time travel in a table that has the branch which spark.wap.branch names.
    """
    snapshot = _pin_iceberg(spark, label, table, branch)

    def check() -> None:
        table.refresh()
        if snapshot and table.head(branch) != snapshot.version:
            raise InputError(
                f"{masked(label)} has changed during the run, and spark.wap.branch rules out time "
                "travel. Start a new run, or unset that and name the table as TABLE.branch_NAME."
            )

    check()
    _last_checks.get(spark, []).append(check)


def _travel(spark: SparkSession, name: str, snapshot: Snapshot) -> tuple[str, DataFrame]:
    """Returns the SQL that names the table at the snapshot, and its rows."""
    clause = f"{name} VERSION AS OF {snapshot.version}"
    with _time_travel(spark, name, snapshot):
        return clause, analysed(spark.sql(f"SELECT * FROM {clause}"))


@contextmanager
def _time_travel(spark: SparkSession, table: str, snapshot: Snapshot) -> Iterator[None]:
    if snapshot.format == "delta":
        prepare_time_travel(spark)
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        reason = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
        raise InputError(
            f"This run reads {masked(table)} at version {snapshot.version}, which "
            f"{snapshot.format.title()} refuses: {first_line(reason).rstrip('.')}. "
            "Start a new run, without --resume."
        ) from None
