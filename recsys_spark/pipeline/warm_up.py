"""Does a local job's fixed work while a core is idle.

The JVM starts on one core, and then plans its first queries on one. Importing libraries, compiling
kernels and starting workers would otherwise each hold up a later stage.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from pyspark.sql import SparkSession

from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.resources import (
    has_local_executors,
    on_executors,
)
from recsys_spark.engine.spark.session import can_start_lazily, spark_session
from recsys_spark.kernels.objective import Solver
from recsys_spark.pipeline.kernel_loading import load_in_worker, load_kernels

_SETTING = "spark.recsys.warmUp"


@contextmanager
def warmed_session(config: Config) -> Iterator[SparkSession]:
    """As `spark_session`. If it starts a local Spark, it also warms it up."""
    wanted = config.spark.get(_SETTING, "").lower() != "false"
    is_new = can_start_lazily(config.spark)  # so no JVM is running, and the master is local
    solver: Solver = "cholesky" if config.model.solver == "cholesky" else "cg"
    driver = _warm_up_driver(solver) if wanted and is_new else None
    with spark_session(config.session) as spark:
        if driver:
            driver.join()  # or it would contend with this thread's calls to the JVM
            if has_local_executors(spark) and spark.conf.get(_SETTING, "true") != "false":
                _warm_up_workers(spark, solver)
        yield spark


def _warm_up_driver(solver: Solver) -> Thread:
    """Call it before the JVM starts. Workers find the kernels in the cache that it fills."""

    def warm_up() -> None:
        with suppress(Exception):  # the stage that needs what failed will report it
            load_kernels(solver)
            importlib.import_module("recsys_spark.models.als.in_memory")

    thread = Thread(target=warm_up, daemon=True)
    thread.start()
    return thread


def _warm_up_workers(spark: SparkSession, solver: Solver) -> None:
    def warm_up() -> None:
        with suppress(Exception):
            on_executors(spark, lambda _: load_in_worker(solver))

    Thread(target=warm_up, daemon=True).start()
