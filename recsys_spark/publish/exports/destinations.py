"""The interface of an export, and the list of those that a config asks for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Protocol

from recsys_spark.config.publishing import Export, RedisExport
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.files import CsvFiles, JsonFiles
from recsys_spark.publish.exports.served import Leftover, Served
from recsys_spark.publish.exports.tables import table_export, table_leftovers
from recsys_spark.runs.served_tables import RECOMMENDATIONS, short_name
from recsys_spark.runs.store import Run, RunStore


class Destination(Protocol):
    writes_at_switch: bool  # it has nowhere to prepare, so its switch is long and may well fail

    def check(self) -> None:
        """Refuse a destination that cannot work or isn't ours. Quick, and writes nothing."""

    def check_writable(self, store: RunStore) -> None:
        """Try a write that changes no list. The caller holds the store's publishing lock."""

    def served(self, store: RunStore) -> Served | None:
        """The lists that readers get now, whichever output folder they came from."""

    def is_whole(self, run: Run) -> bool:
        """Whether it still has all the lists of the run that it serves. It reads no items."""

    def prepare(self, run: Run) -> str:
        """Write the run's lists where no reader looks yet. Returns where they are."""

    def switch(self, run: Run) -> None:
        """Point readers at them, in one step."""

    def prune(self, store: RunStore) -> None:
        """Remove the versions of that store's runs that no reader and no rollback needs."""


def destinations(
    session: Session, config: Export, tables: Sequence[str] = (RECOMMENDATIONS,)
) -> dict[str, Destination]:
    """The configured destinations, each checked, in the order in which they switch.

    The likeliest to fail come first, since nothing has switched by then.
    """
    found = {name: make() for name, make in configured(session, config, tables).items()}
    for destination in found.values():
        destination.check()
    return dict(sorted(found.items(), key=lambda each: not each[1].writes_at_switch))


def configured(
    session: Session, config: Export, tables: Sequence[str]
) -> dict[str, Callable[[], Destination]]:
    """What makes each destination, by its name. `tables` are those of the run's lists."""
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


def kind_of(name: str) -> str:
    """The key of `export` that a destination comes from: `csv` for again_csv."""
    return name.rpartition("_")[2]


def leftover_finders(
    store: RunStore, config: Export, tables: Sequence[str]
) -> dict[str, Callable[[], Iterator[Leftover]]]:
    """For each kind of export, what finds those that serve a table besides `tables`.

    They look at the exports themselves, since the runs that wrote them may have been removed.
    Redis has no such export, because one version holds all of a run's tables.
    """
    kept = set(map(short_name, tables))
    found: dict[str, Callable[[], Iterator[Leftover]]] = {}
    if config.csv:
        found["csv"] = partial(CsvFiles.leftovers, config.csv, store, kept)
    if config.json_lines:
        found["json"] = partial(JsonFiles.leftovers, config.json_lines, store, kept)
    if config.table:
        found["table"] = partial(table_leftovers, config.table, store, kept)
    return found


def _redis(config: RedisExport) -> Destination:
    if not find_spec("redis"):
        raise ConfigError("export.redis needs an extra: pip install 'recsys-spark[redis]'.")
    from recsys_spark.publish.exports.redis.destination import RedisLists

    return RedisLists(config)
