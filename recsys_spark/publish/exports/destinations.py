"""The interface of an export, and the list of those that a config asks for."""

from importlib.util import find_spec
from typing import Protocol

from recsys_spark.config.publishing import Export
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.files import CsvFiles, JsonFiles
from recsys_spark.publish.exports.served import Served
from recsys_spark.publish.exports.table import CatalogTable
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.spark.lazy import Session, started


class Destination(Protocol):
    def check(self) -> None:
        """Refuse a destination that cannot work or isn't ours. Quick, and writes nothing."""

    def served(self, store: RunStore) -> Served | None:
        """The lists that readers get now, whichever output folder they came from."""

    def prepare(self, run: Run) -> str:
        """Write the run's lists where no reader looks yet. Returns where they are."""

    def switch(self, run: Run) -> None:
        """Point readers at them, in one step."""

    def prune(self, store: RunStore) -> None:
        """Remove the versions of that store's runs that no reader and no rollback needs."""


def destinations(session: Session, config: Export, similar: bool = False) -> dict[str, Destination]:
    """The configured destinations, each checked. `similar` adds those of the items' lists."""
    found: dict[str, Destination] = {}
    if config.redis:  # first, since it is the likeliest to fail, and then nothing has switched
        if not find_spec("redis"):
            raise ConfigError("export.redis needs an extra: pip install 'recsys-spark[redis]'.")
        from recsys_spark.publish.exports.redis.destination import RedisLists

        found["redis"] = RedisLists(config.redis)
    tables = {"": "recommendations"} | ({"similar_": "similar"} if similar else {})
    for prefix, table in tables.items():
        if config.csv:
            found[f"{prefix}csv"] = CsvFiles(session, config.csv, table)
        if config.json_lines:
            found[f"{prefix}json"] = JsonFiles(session, config.json_lines, table)
        if config.table:
            found[f"{prefix}table"] = CatalogTable(started(session), config.table.name, table)
    for destination in found.values():
        destination.check()
    return found
