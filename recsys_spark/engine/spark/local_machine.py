"""Spark settings for a run on one machine."""

import ctypes
import glob
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from recsys_spark.engine.spark.spec import SessionSpec

LOOPBACK = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}

JVM_OPTIONS = [
    "-XX:+IgnoreUnrecognizedVMOptions",  # not every JVM has them all
    "-XX:+UseParallelGC",  # a batch job wants throughput, not short pauses
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # of Spark's own jars, at each start
    "-XX:MetaspaceSize=400m",  # or loading Spark's classes sets off five full collections
    "-XX:-DontCompileHugeMethods",  # Spark generates some, and they would stay interpreted
]
# The optimising compiler takes a core of its own, and most of Spark's code never repays it.
# Without it the JVM keeps only 48 MB of compiled code, which a few dozen queries overflow.
BRIEF_JOB = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=400m"]
_LONG_JOB = [
    "-XX:+UseTransparentHugePages",
    "-XX:Tier4InvocationThreshold=50000",
    "-XX:Tier4MinInvocationThreshold=10000",
    "-XX:Tier4CompileThreshold=100000",
]

_MIB = 2**20
_FIRST_OLD_MIB = 512
_SMALL_SOURCE_BYTES = 16 * _MIB
_SOURCE_BYTES_PER_PARTITION = 8 * _MIB


def partition_settings(spec: SessionSpec) -> dict[str, str]:
    cores = os.cpu_count() or 1
    if is_small(spec):
        return {
            "spark.sql.shuffle.partitions": str(cores),
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.files.openCostInBytes": "1m",
        }
    # Enough that each fits in memory. Spark merges those that turn out small.
    size = _source_bytes(spec.source_path)
    by_size = size // _SOURCE_BYTES_PER_PARTITION if size else 64
    return {
        "spark.sql.files.minPartitionNum": str(2 * cores),  # so that the last task ends sooner
        "spark.sql.shuffle.partitions": str(4 * cores),
        "spark.sql.adaptive.coalescePartitions.initialPartitionNum": str(
            max(4 * cores, min(by_size, 200))
        ),
    }


def jvm_settings(spec: SessionSpec) -> dict[str, str]:
    """The heap size and options of a JVM that we start ourselves."""
    # The other half is for the Python workers, which hold the vectors.
    heap = max(1024, _machine_memory() // 2 // _MIB)
    brief = is_small(spec) and not spec.trains_in_jvm
    options = JVM_OPTIONS + (BRIEF_JOB if brief else _LONG_JOB)
    if "spark.driver.memory" not in spec.settings:
        young = min(heap // 3, (64 if brief else 256) * (os.cpu_count() or 1))
        # The heap would otherwise start small, and each step of its growth take a full collection.
        options += [f"-Xmn{young}m", f"-Xms{min(heap, young + _FIRST_OLD_MIB)}m"]
    return {
        "spark.driver.memory": f"{heap}m",
        "spark.driver.maxResultSize": f"{max(1024, heap // 4)}m",
        "spark.driver.extraJavaOptions": " ".join(options),
        "spark.rpc.message.maxSize": "256",
        "spark.task.maxDirectResultSize": "128m",  # larger results take a detour through storage
        "spark.python.daemon.module": "recsys_spark.engine.spark.local_daemon",
    }


@contextmanager
def private_folders(settings: dict[str, str]) -> Iterator[dict[str, str]]:
    """A setting that hides a local run's shuffle files, which Spark makes readable by all."""
    if not settings["spark.master"].startswith("local"):
        yield {}
        return
    with ExitStack() as cleanup:
        folders = []
        for parent in settings.get("spark.local.dir", tempfile.gettempdir()).split(","):
            Path(parent).mkdir(parents=True, exist_ok=True)
            folders.append(tempfile.mkdtemp(prefix="recsys-spark-", dir=parent))
            cleanup.callback(shutil.rmtree, folders[-1], ignore_errors=True)
        yield {"spark.local.dir": ",".join(folders)}


def keep_freed_memory() -> None:
    """Stop glibc from returning each half-step's arrays to the kernel, to be faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * _MIB)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * _MIB)


def is_small(spec: SessionSpec) -> bool:
    """Whether Spark's fixed costs will be most of the job."""
    return 0 < _source_bytes(spec.source_path) <= _SMALL_SOURCE_BYTES


@cache
def _source_bytes(path: str | None) -> int:
    """The size of the source's files, or 0 unless they are local."""
    matches = map(Path, glob.iglob(path or ""))  # noqa: PTH207
    files = (file for match in matches for file in (match, *match.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files)


def _machine_memory() -> int:
    """Bytes of memory, or the container's limit where that is lower."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            memory = min(memory, int(limit))
    return memory
