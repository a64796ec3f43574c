"""Whether a cluster's containers leave room for the job's Python processes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import size_setting
from recsys_spark.errors import ConfigError

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import SparkContext

_CORES = "spark.executor.cores", "spark.task.cpus"
_WITHOUT_CONTAINERS = "local", "spark://"  # a standalone cluster has no overhead to set
_IN_DRIVER_POD = "spark.kubernetes.submitInDriver"

_MIB = 2**20
_LEAST_FOR_DRIVER_MIB = 1024
_FOR_RANKER_MIB = 2048  # its sample of labelled candidates
_LEAST_PER_TASK_MIB = 512  # a worker with its libraries, and its share of the JVM's own overhead


def check_containers(spark: SparkSession, has_ranker: bool) -> None:
    """The arrays live outside the heap. docs/reference/performance.md has their sizes."""
    if is_remote(spark) or str(spark.sparkContext.master).startswith(_WITHOUT_CONTAINERS):
        return
    context = spark.sparkContext
    settings = context.getConf()
    cores, task_cpus = (float(str(settings.get(key, "1"))) for key in _CORES)
    least = {"executor": int(cores // task_cpus) * _LEAST_PER_TASK_MIB}
    if settings.get("spark.submit.deployMode") == "cluster" or settings.get(_IN_DRIVER_POD):
        least["driver"] = _FOR_RANKER_MIB if has_ranker else _LEAST_FOR_DRIVER_MIB
    faults, flags = [], []
    for role, floor in least.items():
        heap = _mib(context, f"spark.{role}.memory", "1g")
        needed = max(floor, heap if role == "executor" else heap // 2)
        if (found := _outside_heap(context, role, heap)) < needed:
            faults.append(f"the {role}'s container has {found:,} MiB beside its heap")
            flags.append(f"--conf spark.{role}.memoryOverhead={needed}m")
    if faults:
        raise ConfigError(
            f"The job's Python processes may be killed for lack of memory: {', and '.join(faults)}."
            f" Give spark-submit {' '.join(flags)}."
        )


def _outside_heap(context: SparkContext, role: str, heap: int) -> int:
    """The MiB that Spark adds to the heap when it asks for that container."""
    settings = context.getConf()
    factor = settings.get(f"spark.{role}.memoryOverheadFactor") or settings.get(
        "spark.kubernetes.memoryOverheadFactor", "0.1"
    )
    least = _mib(context, f"spark.{role}.minMemoryOverhead", "384m")
    default = max(least, int(float(str(factor)) * heap))
    for_python = _mib(context, "spark.executor.pyspark.memory", "0") if role == "executor" else 0
    return _mib(context, f"spark.{role}.memoryOverhead", str(default)) + for_python


def _mib(context: SparkContext, key: str, default: str) -> int:
    return size_setting(context, key, default) // _MIB
