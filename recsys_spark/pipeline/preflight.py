"""Checks the output, inputs, exports and executors, for `check` and before a run's heavy work."""

import logging
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from recsys_spark.config.inputs import ExternalLists, IdList, InputTable
from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config
from recsys_spark.engine.connect import session as connect
from recsys_spark.engine.connect.scratch import is_reached_by_executors
from recsys_spark.engine.spark.containers import check_containers
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.resources import (
    has_local_executors,
    on_executors,
    worker_python,
)
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Failure, first_line
from recsys_spark.ingest import catalogue, external_lists, groups
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.events import read_events
from recsys_spark.ingest.impressions import log as impression_log
from recsys_spark.ingest.item_groups import read_groups
from recsys_spark.ingest.source import BEGINNING, SourceReader, Window
from recsys_spark.ingest.stage import rate
from recsys_spark.masking import masked
from recsys_spark.pipeline import capacity
from recsys_spark.publish.exports.destinations import destinations
from recsys_spark.publish.monitoring import tracking
from recsys_spark.publish.ownership import check_exports_are_own, check_run_is_own
from recsys_spark.publish.switch import check_writable
from recsys_spark.runs import served_tables
from recsys_spark.runs.leases import Busy
from recsys_spark.runs.store import RunStore
from recsys_spark.tables import id_lists
from recsys_spark.tables.columns import ColumnSpec
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.listing import reads_from
from recsys_spark.tables.opening import open_table

log = logging.getLogger(__name__)

_LIBRARIES = ["numpy", "scipy", "numba", "pyarrow", "pandas"]
_SHIP_THEM = (
    "Set PYSPARK_PYTHON to a Python that has them, or ship the one that `make dist` builds."
)


def check_all(spark: SparkSession, loaded: LoadedConfig) -> dict[str, str | None]:
    """Returns the error message of each check, or None where it passed."""
    found: dict[str, str | None] = {}
    checks = (
        {"config": loaded.config.check_installed}
        | _checks(spark, loaded, False)
        | {
            "exports": partial(_check_exports, spark, loaded.config, False, every=True),
            "memory": partial(_check_memory, spark, loaded.config),
        }
    )
    if loaded.config.ratings.watched or (loaded.config.catalogue and loaded.config.catalogue.group):
        checks["groups"] = partial(_check_groups, spark, loaded.config)
    if is_remote(spark):
        checks["versions"] = partial(connect.check_versions, spark)
    if capacity.settings_that_need_one_shard(loaded.config):
        checks["capacity"] = partial(capacity.check_source, spark, loaded)
    if mlflow := loaded.config.monitoring.mlflow:
        checks["mlflow"] = partial(tracking.check_server, mlflow)
    for name, check in checks.items():
        try:
            check()
            found[name] = None
        except Failure as failure:
            found[name] = masked(failure)
    return found


def check_for(
    stages: list[str], spark: SparkSession, loaded: LoadedConfig, take_over: bool
) -> None:
    """Raises the first problem that these stages would meet.

    The output has been written already, and ingest opens the source and the impressions first.
    """
    if "train" in stages:
        loaded.config.check_installed()
    same_python = has_local_executors(spark) and worker_python(spark) == sys.executable
    wanted = {"tables": bool({"ingest", "recommend"} & set(stages)), "exports": "export" in stages}
    for name, check in _checks(spark, loaded, take_over).items():
        if (wanted | {"executors": not same_python}).get(name):
            check()
    if loaded.config.monitoring.mlflow:
        tracking.check_installed()
    try:
        _check_memory(spark, loaded.config)
    except ConfigError as error:  # the limits are those of a large job, and this one may fit
        log.warning("%s", error)


def _checks(
    spark: SparkSession, loaded: LoadedConfig, take_over: bool
) -> dict[str, Callable[[], object]]:
    config = loaded.config
    return {
        "output": partial(_check_output, spark, loaded),
        "source": partial(check_source, spark, config),
        "tables": partial(check_other_tables, spark, config),
        **(
            {"impressions": partial(check_impressions, spark, config)} if config.impressions else {}
        ),
        "exports": partial(_check_exports, spark, config, take_over),
        "executors": partial(_check_executors, spark, config),
    }


def _check_output(spark: SparkSession, loaded: LoadedConfig) -> None:
    store = RunStore(spark, loaded.config.output.path)
    check_outside_source(spark, loaded.config)
    store.root.check_writable()
    check_run_is_own(store.last_published(), loaded)


def _check_exports(
    spark: SparkSession, config: Config, take_over: bool, every: bool = False
) -> None:
    store = RunStore(spark, config.output.path)
    targets = destinations(spark, config.export, served_tables.configured_tables(config))
    if not take_over:
        check_exports_are_own(store, targets)
    if targets:  # a trial write must not cross another run's switch
        with suppress(Busy), store.publishing_lock().held(wait=every):
            check_writable(store, targets, every)


def _check_groups(spark: SparkSession, config: Config) -> None:
    """Only the log can show whether its times are in the unit of the catalogue's durations."""
    with explaining_read_failures():
        if not config.ratings.watched:
            read_groups(spark, config)
            return
        with closing(read_log(spark, config, None)) as events:
            rate(events, config, lambda _, table: table).pairs.close()


def _check_memory(spark: SparkSession, config: Config) -> None:
    check_containers(spark, config.has_rankers)


def _check_executors(spark: SparkSession, config: Config) -> None:
    """A folder on the driver's own disk is fine only if executors see a file put there."""
    written = {"output.path": config.output.path, **config.export.folders()}
    places = {key: Location(spark, path) for key, path in written.items()}
    if is_remote(spark):
        _check_shared(spark, places)
        places = {}
    marks = {key: at / f".check-{uuid4().hex}" for key, at in places.items() if at.local_path}
    paths = {key: str(mark.local_path) for key, mark in marks.items()}
    try:
        for mark in marks.values():
            mark.touch()
        findings = _probe(spark, _LIBRARIES + ["redis"] * bool(config.export.redis), paths)
    finally:
        for mark in marks.values():
            mark.delete()
    for host, missing, unseen in findings:
        if missing:
            raise ConfigError(f"The executor on {host} lacks {'; '.join(missing)}. {_SHIP_THEM}")
        if unseen:
            raise ConfigError(
                f"{unseen[0]} is on the driver's own disk, which the executor on {host} doesn't "
                "see. Use a file system that every host reaches, such as hdfs:// or s3a://."
            )
    if config.export.redis and not has_local_executors(spark):
        _check_redis_from_executors(spark, config.export.redis)


def _check_shared(spark: SparkSession, places: dict[str, Location]) -> None:
    for key, place in places.items():
        if not is_reached_by_executors(place):
            raise ConfigError(
                f"This client reaches {key} ({place.shown}), but the executors don't. Use a "
                "mounted volume, or a URI such as s3://."
            )
    assert (
        connect.state(spark).scratch and connect.state(spark).budget
    )  # which checks their settings


def _probe(spark: SparkSession, libraries: list[str], paths: dict[str, str]) -> list[Any]:
    def look(_: int) -> tuple[str, list[str], list[str]]:
        """A nested function is pickled by value, so executors need none of our code for it."""
        import importlib
        import pathlib
        import socket

        missing = []
        for name in libraries:
            try:
                importlib.import_module(name)
            except Exception as error:
                missing.append(f"{name} ({str(error)[:100]})")
        unseen = [key for key, path in paths.items() if not pathlib.Path(path).exists()]
        return socket.gethostname(), missing, unseen

    try:
        return on_executors(spark, look)
    except (Py4JJavaError, PySparkException) as error:
        causes = (line for line in str(error).splitlines() if _is_cause(line))
        reason = first_line(next(causes, error))
        raise ConfigError(
            f"The executors cannot run Python {sys.version_info[0]}.{sys.version_info[1]} with "
            f"{', '.join(libraries)}: {reason}\n{_SHIP_THEM}"
        ) from None


def _is_cause(line: str) -> bool:
    clues = "different version", "Caused by: java.io.IOException", "ModuleNotFoundError"
    return any(clue in line for clue in clues) and "Job aborted" not in line


def _check_redis_from_executors(spark: SparkSession, config: Any) -> None:
    from recsys_spark.publish.exports.redis.destination import build_server
    from recsys_spark.publish.exports.redis.server import connection_problem

    server = build_server(config)
    if problem := next(
        filter(None, on_executors(spark, lambda _: connection_problem(server))), None
    ):
        raise Failure(f"From an executor: {problem}")


_IN_OUTPUT = ("runs", "CURRENT")


def check_outside_source(spark: SparkSession, config: Config) -> None:
    """Refuses an output or export folder that a later run would read as events."""
    if not config.source.path:
        return
    source = Location(spark, config.source.path)
    for key, path in {"output.path": config.output.path, **config.export.folders()}.items():
        folder = Location(spark, path)
        if reads_from(source, folder, _IN_OUTPUT if key == "output.path" else ()):
            raise ConfigError(
                f"{key} ({folder.shown}) is inside source.path ({source.shown}), so runs would "
                "read their own output. Move it out, or narrow source.path to the log's files."
            )


def check_source(spark: SparkSession, config: Config) -> None:
    with explaining_read_failures():
        rows = SourceReader(
            spark, config.source, config.ratings, "source", True
        ).rows_without_scan()
        any_days = Window(BEGINNING, BEGINNING)
        read_events(rows, config.source, config.ratings, any_days, any_days)


def check_impressions(spark: SparkSession, config: Config) -> None:
    assert config.impressions
    wanted = replace(impression_log.column_spec(config.impressions), only_names=True)
    with explaining_read_failures():
        open_table(spark, config.impressions.log, impression_log.KEY, wanted)


def check_other_tables(spark: SparkSession, config: Config) -> None:
    with explaining_read_failures():
        for key, table in config.side_inputs().items():
            open_table(spark, table, key, replace(_column_spec(table, key), only_names=True))
        if config.catalogue:
            wanted = catalogue.column_spec(config.catalogue, config.any_list_has("where"))
            open_table(spark, config.catalogue, "catalogue", replace(wanted, only_names=True))
        if config.catalogue and config.catalogue.released:
            catalogue.check_releases(spark, config.catalogue)
        for rule, key, value in config.rules():
            rule.check_input(key, value, spark, config)


def _column_spec(table: InputTable, key: str) -> ColumnSpec:
    if isinstance(table, IdList):
        return id_lists.column_spec(table, key)
    if isinstance(table, ExternalLists):
        return external_lists.column_spec(table, key)
    return groups.column_spec(table, key)
