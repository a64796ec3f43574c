"""An output folder belongs to one job, and an export to one output folder."""

import hashlib
import os
from pathlib import Path
from typing import Any

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.base import Destination, Served
from recsys_spark.runs.manifest import Job, Manifest
from recsys_spark.runs.settings import changed_sections
from recsys_spark.runs.store import Run, RunStore

_PLACES = "prefix", "name", "path"  # an export has at most one, which says where readers look


def identify_job(loaded: LoadedConfig) -> Job:
    file, exports = loaded.file, loaded.config.export.model_dump(by_alias=True, exclude_none=True)
    return Job(config_file=str(file.absolute()) if file else None, exports=_places(exports))


def is_own(run: Manifest, loaded: LoadedConfig) -> bool:
    return not _other_job(run, loaded)


def may_roll_back_to(run: Manifest, loaded: LoadedConfig) -> bool:
    """Whether the run is this job's, and would put no other source's lists into a new export."""
    is_exported = set(identify_job(loaded).exports) <= set(run.exports)
    return is_own(run, loaded) and (is_exported or not _has_other_source(run, loaded))


def check_run_is_own(run: Run | None, loaded: LoadedConfig) -> None:
    """Refuses another job's run. Given the live run, this checks who owns the output folder."""
    if run and (differences := _other_job(run.manifest, loaded)):
        raise ConfigError(
            f"Run {run.id} in {run.folder.parent.parent.shown} belongs to another job: it differs "
            f"in {' and '.join(differences)}. Give each job its own output.path. If this job "
            "replaces that one, use `run --take-over` once."
        )


def check_exports_are_own(store: RunStore, targets: dict[str, Destination]) -> None:
    for name, target in targets.items():
        served = target.served(store)
        if served and not served.is_ours and not _was_moved(store, served, name):
            other = (served.output or "another output folder").removeprefix("file:")
            raise ConfigError(
                f"The {name} export serves the lists of {other}, "
                f"and this job's output is {store.root.shown}. Give this job an export of its "
                "own, or none with --set export=null. To replace those lists from now on, use "
                "`run --take-over` once."
            )


def _other_job(run: Manifest, loaded: LoadedConfig) -> list[str]:
    """Returns how the run's job differs from this one, or nothing if it is the same job.

    A job has no name. It is known by its config file, its exports and its settings, and any one
    of those may change from one run to the next.
    """
    ours = identify_job(loaded)
    theirs = run.job or Job(config_file=None, exports=_places(run.config["export"]))
    moved = [name for name, place in theirs.exports.items() if ours.exports.get(name) != place]
    renamed = False
    if ours.config_file and theirs.config_file:
        own, other = Path(ours.config_file), Path(theirs.config_file)
        # A deployment may put the same file into a new folder each time.
        renamed = own.name != other.name or (own != other and _has_other_source(run, loaded))
    differences = {
        "its config file": renamed,
        f"its {', '.join(moved)} export": moved,
        f"its settings of {', '.join(changed := changed_sections(run, loaded))}": changed,
    }
    found = [label for label, differs in differences.items() if differs]
    return found if len(found) > 1 else []


def _has_other_source(run: Manifest, loaded: LoadedConfig) -> bool:
    """Compares the `source` sections with ${NAME} unexpanded, so a daily path is no change."""
    return run.config.get("source") != loaded.stored.get("source")


def _places(exports: dict[str, Any]) -> dict[str, str]:
    """Hashes each export's place, which may be a secret. One with a ${NAME} is skipped."""
    places = {name: each[key] for name, each in exports.items() for key in _PLACES if key in each}
    return {
        name: hashlib.sha256(place.rstrip("/").encode()).hexdigest()[:16]
        for name, place in places.items()
        if place and "${" not in place
    }


def _was_moved(store: RunStore, served: Served, export: str) -> bool:
    """Whether this is an output folder of release 0.2 that was moved, rather than copied."""
    run = store.find(served.run_id)
    if not run or run.manifest.job or export not in run.manifest.exports:
        return False
    written = os.path.expandvars(served.output or run.manifest.config["output"]["path"])
    origin = Location(store.root.session, written)
    return store.is_at(str(origin)) or not (origin / "runs" / run.id).exists()
