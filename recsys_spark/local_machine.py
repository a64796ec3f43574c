"""Spark settings for a run on one machine."""

import glob
import os
import sys
from itertools import accumulate
from pathlib import Path

from recsys_spark.config.schema import Config

LOOPBACK = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}

_MIB = 2**20
_SMALL_SOURCE_BYTES = 16 * _MIB


def partition_settings(config: Config) -> dict[str, str]:
    cores = os.cpu_count() or 1
    if _is_small(config):
        return {"spark.sql.shuffle.partitions": str(cores), "spark.sql.adaptive.enabled": "false"}
    # Many, so that each fits in memory. Spark merges those that turn out small.
    return {
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.sql.adaptive.coalescePartitions.initialPartitionNum": str(32 * cores),
    }


def jvm_settings(config: Config) -> dict[str, str]:
    """For a JVM that we start ourselves."""
    # The other half is for the Python workers, which hold the vectors.
    heap = max(1024, _machine_memory() // 2 // _MIB)
    options = ["-XX:+UseParallelGC"]  # a batch job wants throughput, not short pauses
    if sys.platform == "linux":
        options.append("-XX:+UseTransparentHugePages")
    if "spark.driver.memory" not in config.spark:
        options.append(f"-Xmn{min(heap // 3, 512 * (os.cpu_count() or 1))}m")
    if _is_small(config) and config.model.name == "als":
        options.append("-XX:TieredStopAtLevel=1")  # the job ends before better code would pay
    return {
        "spark.driver.memory": f"{heap}m",
        "spark.driver.maxResultSize": f"{max(1024, heap // 4)}m",
        "spark.driver.extraJavaOptions": " ".join(options),
        "spark.python.daemon.module": "recsys_spark.local_daemon",
    }


def _is_small(config: Config) -> bool:
    """Whether the source is local files so small that Spark's fixed costs are most of the job."""
    matches = map(Path, glob.iglob(config.source.path or ""))  # noqa: PTH207
    files = (file for match in matches for file in (match, *match.rglob("*")) if file.is_file())
    size = 0
    for size in accumulate(file.stat().st_size for file in files):
        if size > _SMALL_SOURCE_BYTES:
            return False
    return size > 0


def _machine_memory() -> int:
    """Bytes of memory, or the container's limit where that is lower."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            memory = min(memory, int(limit))
    return memory
