"""The export stage: write every destination's new version, and only then switch readers to it."""

from typing import Protocol

from pyspark.sql import SparkSession

from recsys_spark.config.schema import Export
from recsys_spark.export.files import CsvFiles, JsonFiles
from recsys_spark.export.table import CatalogTable
from recsys_spark.runs.store import Run, RunStore


class Destination(Protocol):
    def check(self) -> None:
        """Refuse a destination that cannot work or isn't ours. Quick, and writes nothing."""

    def prepare(self, run: Run) -> str:
        """Write the run's lists where no reader looks yet. Returns where they are."""

    def switch(self, run: Run) -> None:
        """Point readers at them, in one step."""


def destinations(spark: SparkSession, config: Export) -> dict[str, Destination]:
    """The configured destinations, each checked."""
    found: dict[str, Destination] = {}
    if config.csv:
        found["csv"] = CsvFiles(spark, config.csv)
    if config.json_lines:
        found["json"] = JsonFiles(spark, config.json_lines)
    if config.table:
        found["table"] = CatalogTable(spark, config.table.name)
    for destination in found.values():
        destination.check()
    return found


def publish(run: Run, store: RunStore, targets: dict[str, Destination]) -> None:
    """Switch every destination, and CURRENT last. Safe to repeat."""
    if not run.manifest.frozen:
        run.manifest.status = "publishing"
    run.save_manifest()
    for destination in targets.values():
        destination.switch(run)
    store.make_live(run)
    run.manifest.status = "published"
