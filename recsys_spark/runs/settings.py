"""Records in the manifest the config that each stage ran with, and finds later changes to it."""

import logging

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.stages import DECLARED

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
