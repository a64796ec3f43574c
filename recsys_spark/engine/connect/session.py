"""Opens a Connect session, gets the package to its executors, and holds what the engine keeps."""

import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.engine.base import Budget
from recsys_spark.engine.connect.scratch import SETTING, Scratch
from recsys_spark.engine.spark import package
from recsys_spark.engine.spark.own_settings import in_bytes, own_setting
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, first_line

_DEFAULT_PORT, _SECONDS_TO_CONNECT = 15002, 10
_SERVER = re.compile(r"sc://(\[[^\]]+\]|[^:/]+)(?::(\d+))?")
_LEAST_TASK_MEMORY = 2**29


def connect(url: str) -> SparkSession:
    """The client would try a server that is not there for ten minutes."""
    if int(pyspark.__version__.split(".")[0]) < 4:
        raise ConfigError("Spark Connect needs pyspark 4 here. Upgrade it, or use spark-submit.")
    if server := _SERVER.match(url):
        address = server[1].strip("[]"), int(server[2] or _DEFAULT_PORT)
        try:
            socket.create_connection(address, _SECONDS_TO_CONNECT).close()
        except OSError as error:
            raise ConfigError(
                f"No Spark Connect server answers at {address[0]}:{address[1]} "
                f"({error.strerror or error}). Check spark.remote or SPARK_REMOTE."
            ) from None
    try:
        return SparkSession.builder.remote(url).getOrCreate()
    except (ImportError, PySparkException) as error:
        fix = " Run: pip install 'recsys-spark[connect]'" * isinstance(error, ImportError)
        raise ConfigError(f"Cannot use Spark Connect: {first_line(error)}{fix}") from None


def check_versions(spark: SparkSession) -> None:
    """A server understands older clients. A vendor's client may have numbers of its own."""
    client, server = (_release(each) for each in (pyspark.__version__, spark.version))
    if server < (4, 0) or (client > server and client[0] < 10):
        wanted = "Use a server of Spark 4" if server < (4, 0) else f"Install {spark.version} here"
        raise ConfigError(
            f"The client has pyspark {pyspark.__version__}, and the server has Spark "
            f"{spark.version}. {wanted}."
        )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


@dataclass
class State:
    """What the engines of one session share. A job has its own, for as long as it runs."""

    spark: SparkSession
    scratch_root: Location | None = None  # unless the setting names one
    _lock: Any = field(default_factory=RLock)
    _scratch: Scratch | None = None

    @property
    def scratch(self) -> Scratch:
        with self._lock:
            if not self._scratch:
                given = own_setting(self.spark, SETTING)
                root = Location(self.spark, given) if given else self.scratch_root
                self._scratch = Scratch(self.spark, root)
            return self._scratch

    @cached_property
    def budget(self) -> Budget:
        """Half of a task's memory is for its arrays, and a third of that for one shared value."""
        key = "spark.recsys.taskMemory"
        if (memory := in_bytes(key, own_setting(self.spark, key) or "1g")) < _LEAST_TASK_MEMORY:
            raise ConfigError(f"{key} must be at least 512m, of which the libraries take half.")
        return Budget(memory // 2, memory // 6, self.cores)

    @cached_property
    def cores(self) -> int:
        """Spark gives a range as many partitions as the cluster has cores at the moment."""
        if given := own_setting(self.spark, "spark.recsys.cores"):
            if not (given.isdigit() and int(given)):
                raise ConfigError(f"spark.recsys.cores is {given!r}. Give a whole number above 0.")
            return int(given)
        last = (
            self.spark.range(2**16)
            .select(F.spark_partition_id().alias("number"))
            .groupBy()
            .max("number")
        )
        return last.collect()[0][0] + 1

    def close(self) -> None:
        if self._scratch:
            self._scratch.remove()


_states: WeakKeyDictionary[SparkSession, State] = WeakKeyDictionary()


def state(spark: SparkSession) -> State:
    return _states.get(spark) or _states.setdefault(spark, State(spark))


@contextmanager
def for_job(spark: SparkSession, scratch_root: Location | None) -> Iterator[None]:
    """Without a root, results may go on reading the session's own folder after the context."""
    if not scratch_root:
        yield
        return
    before, _states[spark] = state(spark), State(spark, scratch_root)
    before.scratch_root = scratch_root  # for what is later asked of the job's result
    try:
        yield
    finally:
        _states[spark].close()
        _states[spark] = before


def ship_package(spark: SparkSession) -> None:
    """Executors that have the same code use theirs, whose compiled kernels are cached."""

    def installed(batches: Any) -> Iterator[pa.RecordBatch]:
        """A nested function is pickled by value, so it needs none of our code."""
        try:
            from recsys_spark.engine.spark.package import digest

            found = digest()
        except ImportError:
            found = ""
        yield pa.record_batch({"digest": [found for _ in batches]})

    try:
        ((theirs,),) = spark.range(0, 1, 1, 1).mapInArrow(installed, "digest string").collect()
    except PySparkException as error:
        raise ConfigError(
            f"The executors cannot run this client's Python with pyarrow: {_cause(error)}"
        ) from None
    if theirs == package.digest():
        return
    if theirs:
        raise ConfigError(
            "The executors have another version of recsys-spark than this client. Install the same "
            "one on both, or none on the executors."
        )
    with tempfile.TemporaryDirectory() as folder:
        spark.addArtifacts(str(package.archive(Path(folder))), pyfile=True)


def _cause(error: Exception) -> str:
    lines = (line for line in str(error).splitlines() if re.search(r"Error\b|version", line))
    return first_line(next(lines, error))
