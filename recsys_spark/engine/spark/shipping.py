"""Gets this package's code to the executors, so that they need only its libraries installed."""

from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from weakref import WeakSet
from zipfile import ZipFile

from pyspark import SparkContext
from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.compatibility import check_not_connect, check_versions
from recsys_spark.engine.spark.resources import in_one_process

_PACKAGE = Path(__file__).parents[2]
_SHIPPED = "recsys_spark_code.zip"

_prepared: WeakSet[SparkContext] = WeakSet()
_preparing = Lock()  # CrossValidator fits in several threads


def prepare_executors(spark: SparkSession) -> None:
    """For a caller's session, whose local workers may have another Python path than the driver."""
    check_not_connect(spark, {})
    with _preparing:
        if (context := spark.sparkContext) not in _prepared:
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
    if any(file.endswith(_SHIPPED) for file in context.listFiles):
        return  # by an earlier command in the same session
    # Spark serves the file for as long as it runs, and then removes its own temporary folder.
    archive = internals.temp_folder(context) / _SHIPPED
    with ZipFile(archive, "w", strict_timestamps=False) as package:
        for file in _PACKAGE.rglob("*.py"):
            package.write(file, file.relative_to(_PACKAGE.parent))
    context.addPyFile(str(archive))
