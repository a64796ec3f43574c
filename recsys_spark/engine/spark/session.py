"""Starts Spark: sized to the machine and on loopback when local, and quiet everywhere."""

import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from recsys_spark.engine.connect import session as connect
from recsys_spark.engine.connect.scratch import IN_OUTPUT
from recsys_spark.engine.spark import connectors, local_machine, own_settings, submitted
from recsys_spark.engine.spark.compatibility import check_versions
from recsys_spark.engine.spark.interruptions import one_line_failures
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import in_one_process
from recsys_spark.engine.spark.run_settings import borrowing
from recsys_spark.engine.spark.shipping import prepare_executors, ship_package
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.engine.spark.submitted import defaults_folder
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Failure
from recsys_spark.masking import masked

# A Connect session gets only these, since its server has started, and may refuse others.
_REMOTE_DEFAULTS = {
    "spark.sql.ansi.enabled": "true",  # a bad cast in a user's SQL fails rather than drops rows
    # Any other value has Spark measure the batch after each row. The row limit still holds.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
}
_DEFAULTS = {
    **_REMOTE_DEFAULTS,
    "spark.app.name": "recsys-spark",
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # several JVM calls for each column
    # A run has about 200 generated classes, and an evaluation repeats them for each model.
    # With isolation the driver and its own tasks would each compile them.
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.artifact.isolation.enabled": "false",
    # What is cached or sent is mostly floats, which don't compress, and it moves in large pieces.
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.buffer.size": str(2**20),
    # Merge small partitions even under a cache, and keep a task's hash table near its CPU.
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "12m",
    # glibc would hand each task's arrays back to the kernel, and fault them in again.
    "spark.executorEnv.MALLOC_MMAP_MAX_": "0",
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(2**29),
    # Spark 3.5 would refuse times before 1900 in the files that tasks wrote, and in their copies.
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
}
_REMOTE = "spark.remote"


@contextmanager
def spark_session(spec: SessionSpec) -> Iterator[SparkSession]:
    """The session for one command. One that is running already is used, and left running."""
    running = _running_session(spec)
    if is_remote(running) if running else _remote_url(spec.settings):
        _quieten_pyspark()
        with one_line_failures(), library_session(running, spec) as spark:
            yield spark
        if not running:
            spark.stop()
        return
    with (
        one_line_failures(),
        _borrowing(running, spec) if running else _new(spec) as spark,
        one_line_failures(),  # again, since pyspark sets a handler of its own as it starts
    ):
        check_versions(spark)
        connectors.check_configured(spark)
        if not in_one_process(spark.sparkContext):
            ship_package(spark.sparkContext)
        yield spark


@contextmanager
def library_session(
    spark: SparkSession | None,
    spec: SessionSpec,
    before_settings: AbstractContextManager[object] | None = None,
) -> Iterator[SparkSession]:
    """As `spark_session`, but it leaves signals and logging alone, and stops no session.

    `before_settings` is entered once the engine is ready, while the SQL settings are the caller's.
    """
    if not (spark := spark or _running_session(spec)):
        url = _remote_url(spec.settings)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        spark = connect.connect(url) if url else _start(session_settings(spec))
    prepare_executors(spark)
    with _engine_for(spark, spec), before_settings or nullcontext(), _borrowing(spark, spec):
        connectors.check_configured(spark)
        yield spark


def _running_session(spec: SessionSpec) -> SparkSession | None:
    running = SparkSession.getActiveSession()
    if running and spec.settings.get(_REMOTE) and not is_remote(running):
        raise ConfigError(
            f"The config has {_REMOTE}, but this process has a classic Spark session. "
            f"Stop that session, or remove {_REMOTE}."
        )
    return running


@contextmanager
def _engine_for(spark: SparkSession, spec: SessionSpec) -> Iterator[None]:
    """On Connect, a job has a scratch folder and a budget of its own."""
    if not is_remote(spark):
        yield
        return
    scratch = Location(spark, spec.output_path) / IN_OUTPUT if spec.output_path else None
    with own_settings.using(spark, spec.settings), connect.for_job(spark, scratch):
        yield


def _borrowing(spark: SparkSession, spec: SessionSpec) -> AbstractContextManager[SparkSession]:
    if not is_remote(spark):
        return borrowing(spark, _DEFAULTS, spec.settings)
    own = own_settings.PREFIX, _REMOTE
    wanted = {key: value for key, value in spec.settings.items() if not key.startswith(own)}
    return borrowing(spark, _REMOTE_DEFAULTS, wanted)


def _remote_url(settings: dict[str, str]) -> str | None:
    return settings.get(_REMOTE) or os.environ.get("SPARK_REMOTE")


def _new(spec: SessionSpec) -> AbstractContextManager[SparkSession]:
    _quieten_pyspark()
    return (_join_submitted if "PYSPARK_GATEWAY_PORT" in os.environ else _launch)(spec)


def _quieten_pyspark() -> None:
    """py4j logs lost connections, and pyspark 4 each failed query, besides raising them."""
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    with suppress(ImportError):
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True


def session_settings(spec: SessionSpec, is_submitted: bool = False) -> dict[str, str]:
    """The spec's settings over our defaults."""
    chosen = {"spark.master": "local[*]", **spec.settings}
    defaults = dict(_DEFAULTS)
    if spec.uses_catalog:
        defaults["spark.sql.catalogImplementation"] = "hive"
    if chosen["spark.master"].startswith("local"):
        defaults |= local_machine.LOOPBACK | local_machine.partition_settings(spec)
        if not is_submitted:
            defaults |= local_machine.jvm_settings(spec)
    return defaults | chosen


@contextmanager
def _join_submitted(spec: SessionSpec) -> Iterator[SparkSession]:
    """spark-submit has started the JVM, and its flags are that JVM's system properties."""
    settings = session_settings(spec._replace(settings=submitted.with_config(spec.settings)), True)
    with local_machine.private_folders(settings) as folders, _start(settings | folders) as spark:
        yield spark


@contextmanager
def _launch(spec: SessionSpec) -> Iterator[SparkSession]:
    """Start a JVM whose output goes to a file, which is kept only after an unexpected failure."""
    local_machine.keep_freed_memory()
    if not find_spec("py4j"):
        raise ConfigError("pyspark-client needs a server. Set spark.remote, or SPARK_REMOTE.")
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(java_home, "bin", "java") if java_home else "java"):
        raise ConfigError("Spark needs Java 17 or 21. Install it, or point JAVA_HOME at it.")
    settings = session_settings(spec)
    if settings["spark.master"].startswith("local"):
        os.environ["SPARK_LOCAL_IP"] = settings["spark.driver.bindAddress"]
        os.environ["PYSPARK_PYTHON"] = sys.executable
        if folders := os.environ.pop("SPARK_LOCAL_DIRS", None):  # it would override the setting
            settings["spark.local.dir"] = folders
    settings["spark.log.level"] = spec.settings.get("spark.log.level", "WARN")
    descriptor, spark_log = tempfile.mkstemp(prefix="recsys-spark-", suffix=".log")
    try:
        with local_machine.private_folders(settings) as private:
            with _children_write_to(descriptor), _explaining_missing_packages(Path(spark_log)):
                spark = _start(settings | private)
            with spark:
                yield spark
    except (Failure, KeyboardInterrupt):
        Path(spark_log).unlink()
        raise
    except Exception as error:
        Path(spark_log).write_text(masked(Path(spark_log).read_text(errors="replace")))
        error.add_note(f"Spark's own log is in {spark_log}")
        raise
    Path(spark_log).unlink()


@contextmanager
def _explaining_missing_packages(spark_log: Path) -> Iterator[None]:
    """The JVM then exits as it starts, and only its log says why."""
    try:
        yield
    except PySparkRuntimeError:
        said = spark_log.read_text(errors="replace")
        if missing := re.findall(r"unresolved dependency: ([\w.#;-]+)", said):
            raise ConfigError(
                f"Spark cannot fetch {re.sub('[#;]', ':', missing[0])}. Check spark.jars.packages, "
                "and that this host reaches a Maven repository that has it."
            ) from None
        raise


def _start(settings: dict[str, str]) -> SparkSession:
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


@contextmanager
def _children_write_to(descriptor: int) -> Iterator[None]:
    """Processes started in here inherit `descriptor` as their standard output and error."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    for stream in saved:
        os.dup2(descriptor, stream)
    try:
        yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)
        os.close(descriptor)


def can_start_lazily(settings: dict[str, str]) -> bool:
    """Whether it is certain, without a JVM, that these settings give what `LazySession` stands for.

    Hadoop's and Spark's own config files may name another default file system or master.
    """
    master = settings.get("spark.master", "local")
    if SparkSession.getActiveSession() or _remote_url(settings) or not master.startswith("local"):
        return False
    if any(key.lower().startswith("spark.hadoop.fs.default") for key in settings):
        return False
    if any(map(os.environ.get, ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "YARN_CONF_DIR"))):
        return False
    folder = defaults_folder()
    return not folder or all(file.suffix == ".template" for file in folder.glob("*"))
