"""Gets this package's code to the executors, so that they need only its libraries installed."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING
from weakref import WeakSet

from pyspark.sql import SparkSession

from recsys_spark.engine.connect import session as connect
from recsys_spark.engine.spark import internals, package
from recsys_spark.engine.spark.compatibility import check_versions
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import in_one_process

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import SparkContext

_PACKAGE = Path(__file__).parents[2]

_prepared: WeakSet[SparkContext | SparkSession] = WeakSet()
_preparing = Lock()  # CrossValidator fits in several threads


def prepare_executors(spark: SparkSession) -> None:
    """For a caller's session, whose local workers may have another Python path than the driver."""
    with _preparing:
        if is_remote(spark):
            if spark not in _prepared:
                connect.ship_package(spark)
                _prepared.add(spark)
        elif (context := spark.sparkContext) not in _prepared:
            check_versions(spark)
            if not (in_one_process(context) and _workers_have_it(context)):
                ship_package(context)
            _prepared.add(context)


def _workers_have_it(context: SparkContext) -> bool:
    """They then use its cached kernels, which a zip lacks."""
    found = context.parallelize(["recsys_spark"], 1).map(find_spec).first()
    return bool(
        found and found.origin and Path(found.origin).parent.resolve() == _PACKAGE.resolve()
    )


def ship_package(context: SparkContext) -> None:
    if not _PACKAGE.is_dir():
        return  # it came in a zip, by --py-files
    if any(file.endswith(package.ARCHIVE) for file in context.listFiles):
        return  # by an earlier command in the same session
    # Spark serves the file for as long as it runs, and then removes its own temporary folder.
    context.addPyFile(str(package.archive(internals.temp_folder(context))))
