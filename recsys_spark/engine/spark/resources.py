"""Memory and thread budgets for tasks and broadcasts, from the session's settings."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyspark import SparkContext, TaskContext

from recsys_spark.engine.spark import internals

_ROWS_WORTH_A_TASK = 1_000_000
_ASSUMED_EXECUTORS = "100"  # if dynamic allocation has no stated limit


@dataclass(frozen=True)
class Budget:
    """Limits worked out from the session's memory settings. docs/performance.md states them."""

    task_bytes: int  # a task's own arrays
    broadcast_bytes: int  # one broadcast, which passes through the driver
    parallel_tasks: int  # on the executors that are there now
    most_tasks: int = 0  # on those that dynamic allocation may add

    @classmethod
    def of(cls, context: SparkContext) -> "Budget":
        settings, size = context.getConf(), partial(bytes_of, context)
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
        return cls(task, broadcast, max(1, context.defaultParallelism // task_cpus), most)

    def tasks_for(self, rows: int) -> int:
        """How many tasks should share so many rows. Only enough work is worth new executors."""
        return max(self.parallel_tasks, min(self.most_tasks, rows // _ROWS_WORTH_A_TASK))


def bytes_of(context: SparkContext, key: str, default: str, bare_unit: str = "m") -> int:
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


def task_threads() -> int:
    """One thread for each CPU that Spark gave the running task."""
    task = TaskContext.get()
    return max(1, int(task.cpus())) if task else 1
