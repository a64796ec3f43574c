"""Whether a run's stored tables are still what it wrote."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import ArrowException
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from recsys_spark.engine import arrow
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.writing import read_by_driver
from recsys_spark.engine.storage import parquet
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged
from recsys_spark.runs import served_tables
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.served_tables import written_rows


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns a failure to read a stored table into `Damaged`."""
    try:
        yield
    except (Py4JJavaError, PySparkException, ArrowException, OSError) as error:
        raise Damaged(f"{what} cannot be read") from error


def find_damage(folder: Location, manifest: Manifest) -> str | None:
    """Reads every value of the tables that exports are made from, and counts their rows."""
    for name in (*served_tables.run_tables(manifest), "items", "item_stats"):
        try:
            with reading(f"{name}/"):
                found = _count_readable_rows(folder / name)
        except Damaged as damage:
            return str(damage)
        if found != (expected := written_rows(manifest, name)):
            return f"{name}/ has {found:,} rows, and not the {expected} that were written"
    return None


def count_rows(folder: Location) -> int:
    """By the files' footers alone, which is quick."""
    if read_by_driver(folder):
        return parquet.Query(folder).count_rows()
    return folder.spark.read.parquet(str(folder)).count()


def batch_with(folder: Location, column: str, values: list[str] | list[int]) -> pa.RecordBatch:
    with reading(f"{folder.name}/"):
        if read_by_driver(folder):
            wanted = pc.field(column).isin(values) if values else pc.scalar(False)
            return arrow.one_batch(parquet.Query(folder, condition=wanted).read())
        rows = folder.spark.read.parquet(str(folder)).where(F.col(column).isin(values))
        return from_frame(rows).collect()


def _count_readable_rows(folder: Location) -> int:
    if read_by_driver(folder):
        return parquet.Query(folder).count_readable()
    reader = folder.spark.read.option("parquet.page.verify-checksum.enabled", "true")
    table = reader.parquet(str(folder))
    return table.agg(F.count("*"), F.max(F.hash(*table.columns))).collect()[0][0]
