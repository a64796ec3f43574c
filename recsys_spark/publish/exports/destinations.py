"""Builds the exports that a config asks for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec

from recsys_spark.config.publishing import Export, RedisExport
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.base import Destination, Leftover
from recsys_spark.publish.exports.files import CsvFiles, JsonFiles
from recsys_spark.publish.exports.tables import table_export, table_leftovers
from recsys_spark.runs import served_tables
from recsys_spark.runs.served_tables import RECOMMENDATIONS, short_name
from recsys_spark.runs.store import Run, RunStore


def destinations(
    session: Session, config: Export, tables: Sequence[str] = (RECOMMENDATIONS,)
) -> dict[str, Destination]:
    """Returns the configured destinations, checked, in the order in which they switch.

    Those that are likeliest to fail come first, since nothing has switched by then.
    """
    found = {name: make() for name, make in configured(session, config, tables).items()}
    for destination in found.values():
        destination.check()
    return dict(sorted(found.items(), key=lambda each: not each[1].writes_at_switch))


def configured(
    session: Session, config: Export, tables: Sequence[str]
) -> dict[str, Callable[[], Destination]]:
    """Returns a constructor for each destination, by name, for the run's `tables` of lists."""
    found: dict[str, Callable[[], Destination]] = {}
    if config.redis:
        found["redis"] = partial(_redis, config.redis)
    for table in tables:
        prefix = "" if table == RECOMMENDATIONS else f"{short_name(table)}_"
        if config.csv:
            found[f"{prefix}csv"] = partial(CsvFiles, session, config.csv, table)
        if config.json_lines:
            found[f"{prefix}json"] = partial(JsonFiles, session, config.json_lines, table)
        if config.table:
            found[f"{prefix}table"] = partial(table_export, session, config.table, table)
    return found


def export_kind(name: str) -> str:
    """Returns the key of `export` that a destination comes from, such as `csv` for again_csv."""
    return name.rpartition("_")[2]


def find_leftovers(store: RunStore, config: Export, run: Run) -> dict[str, Iterator[Leftover]]:
    """Returns a lazy search, for each kind of export, for those that serve a table the run lacks.

    It looks at the exports themselves, since the runs that wrote them may have been removed.
    Redis has no leftovers, because one version holds all of a run's tables.
    """
    kept, found = set(map(short_name, served_tables.run_tables(run.manifest))), {}
    if config.csv:
        found["csv"] = CsvFiles.leftovers(config.csv, store, kept)
    if config.json_lines:
        found["json"] = JsonFiles.leftovers(config.json_lines, store, kept)
    if config.table:
        found["table"] = table_leftovers(config.table, store, kept)
    return found


def _redis(config: RedisExport) -> Destination:
    if not find_spec("redis"):
        raise ConfigError("export.redis needs an extra: pip install 'recsys-spark[redis]'.")
    from recsys_spark.publish.exports.redis.destination import RedisLists

    return RedisLists(config)
