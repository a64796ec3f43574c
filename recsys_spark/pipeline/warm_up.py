"""Does a small job's fixed work while a core is idle.

The JVM starts on one core, and then plans its first queries on one. Importing libraries, compiling
kernels and starting workers would otherwise each hold up a later stage.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Thread

from pyspark.sql import SparkSession

from recsys_spark.config.schema import Config
from recsys_spark.kernels.objective import Solver
from recsys_spark.pipeline.kernel_loading import load_solver, load_top_k
from recsys_spark.spark import arrow, internals
from recsys_spark.spark.local_machine import is_small
from recsys_spark.spark.resources import in_one_process, is_on
from recsys_spark.spark.session import spark_session

_SETTING = "spark.recsys.warmUp"


@contextmanager
def warmed_session(config: Config) -> Iterator[SparkSession]:
    """As `spark_session`. If it starts Spark for a small source, it also warms it up."""
    wanted = is_small(config.session) and config.spark.get(_SETTING, "").lower() != "false"
    is_new = not SparkSession.getActiveSession()
    driver = _warm_up_driver(config.model.solver) if wanted and is_new else None
    with spark_session(config.session) as spark:
        if driver:
            driver.join()  # or it would contend with this thread's calls to the JVM
            if in_one_process(spark.sparkContext) and is_on(spark.sparkContext, _SETTING):
                _warm_up_workers(spark, config.model.solver)
        yield spark


def _warm_up_driver(solver: Solver) -> Thread:
    """Call it before the JVM starts. Workers find the kernels in the cache that it fills."""

    def warm_up() -> None:
        with suppress(Exception):  # the stage that needs what failed will report it
            load_solver(solver, None)
            load_top_k(None)
            importlib.import_module("recsys_spark.models.in_memory")

    thread = Thread(target=warm_up, daemon=True)
    thread.start()
    return thread


def _warm_up_workers(spark: SparkSession, solver: Solver) -> None:
    def warm_up() -> None:
        with suppress(Exception):
            _load_classes(spark)
            rows = spark.range(2, numPartitions=2)
            ranked = arrow.map_batches(rows, load_top_k, "id long")
            ranked.rdd.foreach(partial(load_solver, solver))

    Thread(target=warm_up, daemon=True).start()


def _load_classes(spark: SparkSession) -> None:
    """The JVM's first shuffle, join, cache, Parquet file and indexer each take a second or so."""
    from pyspark.ml.feature import StringIndexer

    rows = spark.range(2).selectExpr("cast(id as string) as key", "id")
    sums = rows.groupBy("key").sum().selectExpr("key", "count(*) over (partition by key) as size")
    joined = sums.join(rows, "key", "left").persist()
    folder = (internals.temp_folder(spark.sparkContext) / "warm-up").as_uri()
    joined.write.parquet(folder)
    joined.unpersist()
    indexer = StringIndexer(inputCol="key", outputCol="label")
    indexer.fit(spark.read.parquet(folder)).transform(rows).collect()
