"""Records the config and the table snapshots that each stage ran with, and finds changes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.runs.manifest import Manifest, TableSnapshot
from recsys_spark.runs.stages import DECLARED
from recsys_spark.runs.store import Run
from recsys_spark.tables.snapshots import Snapshot, pinning

log = logging.getLogger(__name__)


def record_all(manifest: Manifest, loaded: LoadedConfig) -> None:
    manifest.config = dict(loaded.stored)
    names = (name for stage in DECLARED.values() for name in stage.sections)
    manifest.fingerprints = {name: loaded.fingerprint(name, manifest.origin) for name in names}


def record_for(stage: str, manifest: Manifest, loaded: LoadedConfig) -> None:
    stored, given = manifest.config, loaded.stored
    seen_days = stored["recommend"].get("seen_days")
    for name in DECLARED[stage].sections:
        stored |= {name: given[name]} if name in given else {}
        manifest.fingerprints[name] = loaded.fingerprint(name, manifest.origin)
    if stage == "recommend":  # ingest applied this one
        kept = {key: value for key, value in given["recommend"].items() if key != "seen_days"}
        stored["recommend"] = kept | ({"seen_days": seen_days} if seen_days else {})
    elif stage == "export":  # a published run's earlier exports are still there
        stored["export"] = (stored["export"] if manifest.frozen else {}) | given["export"]
        stored["gate"] = given["gate"]


def changed_sections(manifest: Manifest, loaded: LoadedConfig) -> list[str]:
    marks = manifest.fingerprints.items()
    return [name for name, mark in marks if mark != loaded.fingerprint(name, manifest.origin)]


def warn_of_unused_changes(manifest: Manifest, loaded: LoadedConfig) -> None:
    changed = [
        name for name in changed_sections(manifest, loaded) if name in DECLARED["ingest"].sections
    ]
    if manifest.config["recommend"].get("seen_days") != loaded.stored["recommend"].get("seen_days"):
        changed.append("recommend.seen_days")
    if changed:
        log.warning(
            "This run was ingested with other settings of %s, and those hold. "
            "Run ingest again to change them.",
            " and ".join(changed),
        )


@contextmanager
def at_snapshots(run: Run, stage: str) -> Iterator[None]:
    """Reads tables as the run's finished stages did, and records those that are new to it.

    A stage that is run again takes new snapshots of its own tables, which may have been fixed.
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
