"""Spark settings for a run on one machine."""

import glob
import os
from itertools import accumulate
from pathlib import Path

from recsys_spark.config.schema import Config

LOOPBACK = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}

_JVM_OPTIONS = [
    "-XX:+IgnoreUnrecognizedVMOptions",  # not every JVM has them all
    "-XX:+UseParallelGC",  # a batch job wants throughput, not short pauses
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # of Spark's own jars, at each start
]
# The optimising compiler takes a core of its own, and most of Spark's code never repays it.
_BRIEF_JOB = ["-XX:TieredStopAtLevel=1"]
_LONG_JOB = [
    "-XX:+UseTransparentHugePages",
    "-XX:Tier4InvocationThreshold=50000",
    "-XX:Tier4MinInvocationThreshold=10000",
    "-XX:Tier4CompileThreshold=100000",
]

_MIB = 2**20
_SMALL_SOURCE_BYTES = 16 * _MIB


def partition_settings(config: Config) -> dict[str, str]:
    cores = os.cpu_count() or 1
    if _is_small(config):
        return {
            "spark.sql.shuffle.partitions": str(cores),
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.files.openCostInBytes": "1m",
        }
    # Many, so that each fits in memory. Spark merges those that turn out small.
    return {
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.sql.adaptive.coalescePartitions.initialPartitionNum": str(max(64, 4 * cores)),
    }


def jvm_settings(config: Config) -> dict[str, str]:
    """For a JVM that we start ourselves."""
    # The other half is for the Python workers, which hold the vectors.
    heap = max(1024, _machine_memory() // 2 // _MIB)
    brief = _is_small(config) and config.model.name != "mllib_als"  # its sums run in the JVM
    options = _JVM_OPTIONS + (_BRIEF_JOB if brief else _LONG_JOB)
    if "spark.driver.memory" not in config.spark:
        options.append(f"-Xmn{min(heap // 3, 256 * (os.cpu_count() or 1))}m")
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
