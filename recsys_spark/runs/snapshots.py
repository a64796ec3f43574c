"""Keeps the snapshots of Delta and Iceberg tables in the manifest, from one stage to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from recsys_spark.runs.manifest import TableSnapshot
from recsys_spark.runs.store import Run
from recsys_spark.tables.snapshots import Snapshot, pinning


@contextmanager
def at_snapshots(run: Run, stage: str) -> Iterator[None]:
    """Reads tables as the run's finished stages did, and records those that are new to it.

    A stage that is run again takes new snapshots of its own tables, which may have been mended.
    """
    manifest = run.manifest
    kept = {
        name: each for name, each in manifest.snapshots.items() if each.stage in manifest.seconds
    }
    pinned = {
        name: Snapshot(each.format, each.version, each.schema_id) for name, each in kept.items()
    }
    try:
        with pinning(run.folder.spark, pinned):
            yield
    finally:
        read = {name: TableSnapshot(**each._asdict(), stage=stage) for name, each in pinned.items()}
        manifest.snapshots = read | kept
