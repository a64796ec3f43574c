"""Makes a run live, or takes it back. The caller holds the store's publishing lock."""

import logging

from recsys_spark.config.publishing import Export
from recsys_spark.errors import ConfigError
from recsys_spark.export.destinations import Destination, destinations
from recsys_spark.masking import masked
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.manifest import Status, now
from recsys_spark.runs.store import Run, RunStore

log = logging.getLogger(__name__)


def make_live(run: Run, store: RunStore, targets: dict[str, Destination], lock: Lease) -> None:
    """Write every export, then switch each, and CURRENT last. Safe to repeat."""
    live = store.live()
    if live and live.id != run.id and live.manifest.status == "publishing":
        _mark(live, "published")  # it was killed just after it became live
    _prepare(run, targets)
    _switch(run, store, targets, lock)


def roll_back(store: RunStore, export: Export, lock: Lease) -> tuple[Run, Run]:
    """Returns the run that was taken back, and the one that is live now."""
    bad, good = _rollback_pair(store)
    targets = destinations(store.root.spark, export, good.has("similar"))
    if lacking := sorted(set(bad.manifest.exports) - set(targets)):
        log.warning(
            "This config, or the earlier run, has no %s export. That stays as it is.",
            " or ".join(lacking),
        )
    _prepare(good, targets)
    # In either order, a repeat after a crash picks the same pair.
    if good.id == store.live_id():
        _switch(good, store, targets, lock)
        _mark(bad, "rolled_back")
    else:
        _mark(bad, "rolled_back")
        _switch(good, store, targets, lock)
    good.save_manifest()
    return bad, good


def _mark(run: Run, status: Status) -> None:
    run.manifest.status = status
    run.save_manifest()


def _prepare(run: Run, targets: dict[str, Destination]) -> None:
    run.manifest.exports |= {name: masked(target.prepare(run)) for name, target in targets.items()}


def _switch(run: Run, store: RunStore, targets: dict[str, Destination], lock: Lease) -> None:
    if run.manifest.status != "published":
        run.manifest.status, run.manifest.published = "publishing", now()
    run.save_manifest()
    for target in targets.values():
        lock.check()
        target.switch(run)
    lock.check()
    store.make_live(run)
    run.manifest.status, run.manifest.published = "published", now()


def interrupted_switch(runs: list[Run], live: Run | None) -> Run | None:
    """A run that some exports may be serving, though it never became the live one."""
    begun = (run for run in runs if run.manifest.status == "publishing")
    return next((run for run in begun if not live or run.published > live.published), None)


def _rollback_pair(store: RunStore) -> tuple[Run, Run]:
    live, runs = store.open_live(), store.runs()
    if half_live := interrupted_switch(runs, live):
        return half_live, live
    earlier = [run for run in runs if run.manifest.status == "published" and run.id != live.id]
    if not earlier:
        raise ConfigError(
            f"There is no run before {live.id} to roll back to. `status` lists the runs, and "
            "`publish --run-id ID --force` makes any of them live."
        )
    return live, max(earlier, key=lambda run: run.published)
