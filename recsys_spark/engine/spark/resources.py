"""Memory and thread budgets for tasks and broadcasts, from the session's settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark.sql import SparkSession

from recsys_spark.engine.base import Budget
from recsys_spark.engine.connect import jobs
from recsys_spark.engine.connect import session as connect
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.lazy import is_remote

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import SparkContext

_MOST_PROBES = 200
_ASSUMED_EXECUTORS = "100"  # if dynamic allocation has no stated limit


def session_budget(context: SparkContext) -> Budget:
    """Works the limits out from the memory settings. The page on performance states them."""
    settings, size = context.getConf(), partial(size_setting, context)
    task_cpus = max(1, int(float(str(settings.get("spark.task.cpus", "1")))))
    driver_heap = size("spark.driver.memory", "1g")
    if in_one_process(context):
        heap, cores = driver_heap, context.defaultParallelism
    else:
        heap = size("spark.executor.memory", "1g")
        cores = int(str(settings.get("spark.executor.cores", "1")))
    task = heap // max(1, cores // task_cpus) // 2
    results = size("spark.driver.maxResultSize", "1g", "b") or driver_heap  # 0 is no limit
    # A worker holds a broadcast side as sent and as rotated, and the other side too.
    broadcast = min(driver_heap // 8, task // 3, results * 9 // 10)
    most = _most_executors(context) * (cores // task_cpus)
    return Budget(task, broadcast, max(1, context.defaultParallelism // task_cpus), most)


def size_setting(context: SparkContext, key: str, default: str, bare_unit: str = "m") -> int:
    """A setting that is a size, such as 4g."""
    text = str(context.getConf().get(key, default))
    utilities = internals.jvm(context).org.apache.spark.network.util.JavaUtils
    return utilities.byteStringAsBytes(text + bare_unit if text.isdigit() else text)


def _most_executors(context: SparkContext) -> int:
    """How many executors dynamic allocation may give, or 0 if it is off."""
    settings = context.getConf()
    if (
        in_one_process(context)
        or str(settings.get("spark.dynamicAllocation.enabled")).lower() != "true"
    ):
        return 0
    return int(str(settings.get("spark.dynamicAllocation.maxExecutors", _ASSUMED_EXECUTORS)))


def in_one_process(context: SparkContext) -> bool:
    """Whether tasks run in the driver's own JVM."""
    return str(context.master).split("[")[0] == "local"


def has_local_executors(spark: SparkSession) -> bool:
    return not is_remote(spark) and in_one_process(spark.sparkContext)


def worker_python(spark: SparkSession) -> str:
    return spark.sparkContext.pythonExec


def total_cores(spark: SparkSession) -> int:
    return connect.state(spark).cores if is_remote(spark) else spark.sparkContext.defaultParallelism


def on_executors(spark: SparkSession, work: Callable[[int], Any]) -> list[Any]:
    """Runs `work` in one task for each core, which reaches every executor that has started.

    On a classic session, the tasks need none of this package's code, unless `work` does.
    """
    tasks = min(total_cores(spark), _MOST_PROBES)
    if is_remote(spark):
        return [*jobs.run(jobs.numbered(spark, tasks), lambda number, _: work(number)).values()]
    return spark.sparkContext.parallelize(range(tasks), tasks).map(work).collect()


def is_on(context: SparkContext, setting: str) -> bool:
    return str(context.getConf().get(setting, "true")).lower() != "false"


def shared_folder(context: SparkContext) -> Path | None:
    """A private folder that the driver and all tasks see, if they are on one machine.

    Spark removes it when it stops. There is none if Spark was told to encrypt its local files.
    """
    if (
        in_one_process(context)
        and is_on(context, "spark.recsys.mappedFiles")
        and not internals.encrypts_local_files(context)
    ):
        return internals.temp_folder(context)
    return None
