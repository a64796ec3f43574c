"""Makes a run live, or takes it back. The caller holds the store's publishing lock."""

import logging

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, Damaged
from recsys_spark.masking import masked
from recsys_spark.publish.exports.destinations import Destination, destinations
from recsys_spark.publish.ownership import check_exports_are_own, check_run_is_own, is_own
from recsys_spark.publish.withdrawal import without_blocked
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.manifest import Status, now
from recsys_spark.runs.store import Run, RunStore, is_run_id
from recsys_spark.runs.withdrawn import Withdrawn

log = logging.getLogger(__name__)


def make_live(
    run: Run, store: RunStore, config: Config, targets: dict[str, Destination], lock: Lease
) -> Run:
    """Write every export, then switch each, and CURRENT last. Safe to repeat.

    Returns the run that is live now, which is a copy if `run` serves ids that are blocked.
    """
    live = store.live()
    if live and live.id != run.id and live.manifest.status == "publishing":
        _mark(live, "published")  # it was killed just after it became live
    served = _prepare(run, store, config, targets, lock)
    _switch(served, run, store, targets, lock)
    return served


def roll_back(store: RunStore, loaded: LoadedConfig, lock: Lease) -> tuple[str, Run]:
    """Returns the id of the run that was taken back, and the run that is live now."""
    check_run_is_own(store.last_published(), loaded)
    bad, good = _rollback_pair(store, loaded)
    bad_id = bad.id if bad else str(store.live_id())
    targets = _own_targets(good, bad, store, loaded.config)
    good.hold(lock)
    served = _prepare(good, store, loaded.config, targets, lock)
    # In either order, a repeat after a crash picks the same pair.
    stays_live = good.id == store.live_id()
    if bad and not stays_live:
        _mark(bad, "rolled_back")
    _switch(served, good, store, targets, lock)
    if bad and stays_live:
        _mark(bad, "rolled_back")
    return bad_id, served


def withdraw(store: RunStore, loaded: LoadedConfig, ids: Withdrawn, lock: Lease) -> tuple[Run, Run]:
    """Returns the run that was live and the one that is now, which may be the same."""
    live = store.open_live()
    check_run_is_own(live, loaded)
    targets = _own_targets(live, live, store, loaded.config)
    if ids != Withdrawn():
        (Withdrawn.read(store.root) | ids).save(store.root)
    check_whole(live)
    live.hold(lock)
    return live, make_live(live, store, loaded.config, targets, lock)


def check_whole(run: Run) -> None:
    if damage := run.damage():
        raise Damaged(
            f"Run {run.id} is damaged: {damage}. Start a new `run` without --resume, or if it is "
            "live use `rollback`."
        )


def interrupted_switch(runs: list[Run], live: Run | None) -> Run | None:
    """A run that some exports may be serving, though it never became the live one."""
    begun = (run for run in runs if run.manifest.status == "publishing")
    return next((run for run in begun if not live or run.published > live.published), None)


def _own_targets(
    run: Run, replaced: Run | None, store: RunStore, config: Config
) -> dict[str, Destination]:
    targets = destinations(store.root.spark, config.export, run.has("similar"))
    check_exports_are_own(store, targets)
    if lacking := sorted(set(replaced.manifest.exports if replaced else ()) - set(targets)):
        log.warning(
            "This config, or run %s, has no %s export. That stays as it is.",
            run.id,
            " or ".join(lacking),
        )
    return targets


def _mark(run: Run, status: Status) -> None:
    run.manifest.status = status
    run.save_manifest()


def _prepare(
    run: Run, store: RunStore, config: Config, targets: dict[str, Destination], lock: Lease
) -> Run:
    run = without_blocked(run, store, config, lock)
    run.manifest.exports |= {name: masked(target.prepare(run)) for name, target in targets.items()}
    return run


def _switch(
    run: Run, original: Run, store: RunStore, targets: dict[str, Destination], lock: Lease
) -> None:
    """`run` is `original`, or a copy that replaces it."""
    if run.manifest.status != "published":
        run.manifest.status, run.manifest.published = "publishing", now()
    run.save_manifest()
    for target in targets.values():
        lock.check()
        target.switch(run)
    lock.check()
    store.make_live(run)
    run.manifest.published = now()
    _mark(run, "published")
    if run is not original:
        _mark(original, "replaced")


def _rollback_pair(store: RunStore, loaded: LoadedConfig) -> tuple[Run | None, Run]:
    """The run to take back, which is None if its manifest is lost, and the one to return to."""
    bad = store.live() if is_run_id(store.live_id() or "") else store.last_published()
    published = store.published()
    if not (bad or published):
        store.open_live()  # which says why there is none
    if bad and (half_live := interrupted_switch(store.runs(), bad)):
        check_whole(bad)
        return half_live, bad
    for run in published:
        if (bad and run.manifest.origin == bad.manifest.origin) or not is_own(run.manifest, loaded):
            continue
        if not (damage := run.damage()):
            return bad, run
        log.warning("Run %s is passed over, since it is damaged: %s", run.id, damage)
    raise ConfigError(
        f"There is no run before {bad.id if bad else store.live_id()} that is whole, to roll back "
        "to. Start a new `run`, or make a run that `status` lists live with "
        "`publish --run-id ID --force`."
    )
