"""Makes a run live, or takes it back. The caller holds the store's publishing lock."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, Damaged
from recsys_spark.masking import masked
from recsys_spark.publish.exports.base import Destination
from recsys_spark.publish.exports.destinations import destinations, export_kind, find_leftovers
from recsys_spark.publish.ownership import check_exports_are_own, check_run_is_own, may_roll_back_to
from recsys_spark.publish.withdrawal import without_blocked
from recsys_spark.report.page import write_report
from recsys_spark.runs import served_tables
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.manifest import Status, now
from recsys_spark.runs.store import Run, RunStore, is_run_id
from recsys_spark.runs.withdrawn import Withdrawn

log = logging.getLogger(__name__)


def make_live(
    run: Run, store: RunStore, config: Config, targets: dict[str, Destination], lock: Lease
) -> Run:
    """Writes every export, switches each, retires the leftover ones, and switches CURRENT last.

    It is safe to repeat. Returns the run that is live now, which is a copy if `run` serves ids that
    are blocked.
    """
    live = store.live()
    if live and live.id != run.id and live.manifest.status == "publishing":
        _mark([live], "published")  # it was killed just after it became live
    served = _prepare(run, store, config, targets, lock)
    _switch(served, run, store, config, targets, lock)
    return served


def roll_back(store: RunStore, loaded: LoadedConfig, lock: Lease) -> tuple[str, Run]:
    """Returns the id of the run that was taken back, and the run that is live now."""
    check_run_is_own(store.last_published(), loaded)
    config, (bad, good) = loaded.config, _rollback_pair(store, loaded)
    bad_id = bad.id if bad else str(store.live_id())
    targets = _own_targets(good, store, config)
    if missing := _missing_exports(bad, targets):
        log.warning("Run %s has a %s export, which this config lacks.", bad_id, missing)
    good.hold(lock)
    served = _prepare(good, store, config, targets, lock)
    # Roll back the run's withdrawal copies too, unless it is itself a copy of the good run.
    is_other = bad and bad.manifest.origin != good.manifest.origin
    taken_back = store.versions(bad.manifest.origin) if bad and is_other else []
    # In either order, a repeat after a crash picks the same pair.
    stays_live = good.id == store.live_id()
    _mark([] if stays_live else taken_back, "rolled_back")
    _switch(served, good, store, config, targets, lock)
    _mark(taken_back if stays_live else [], "rolled_back")
    return bad_id, served


def withdraw(store: RunStore, loaded: LoadedConfig, ids: Withdrawn, lock: Lease) -> tuple[Run, Run]:
    """Returns the run that was live and the one that is now, which may be the same."""
    live = store.open_live()
    check_run_is_own(live, loaded)
    if live.manifest.status == "rolled_back":
        raise ConfigError(f"A rollback of run {live.id} is unfinished. Repeat `rollback` first.")
    targets = _own_targets(live, store, loaded.config)
    if missing := _missing_exports(live, targets):
        raise ConfigError(
            f"This config has no {missing} export, which would go on serving these ids. "
            "Give `withdraw` the same config files as the nightly run."
        )
    if ids != Withdrawn():
        (Withdrawn.read(store.root) | ids).save(store.root)
    check_whole(live)
    live.hold(lock)
    served = make_live(live, store, loaded.config, targets, lock)
    _check_none_left(served, store, loaded.config)
    return live, served


def check_whole(run: Run) -> None:
    if damage := run.damage():
        raise Damaged(
            f"Run {run.id} is damaged: {damage}. Start a new `run` without --resume, or if it is "
            "live use `rollback`."
        )


def check_writable(store: RunStore, targets: dict[str, Destination], every: bool = False) -> None:
    """Tests the right to write to the exports, before any of them has switched.

    A lake table is tested only with `every`, since that takes a commit. It switches first anyway.
    """
    for target in targets.values():
        if every or not target.writes_at_switch:
            target.check_writable(store)


def interrupted_switch(runs: list[Run], live: Run | None) -> Run | None:
    """Returns a run that some exports may be serving, although it never became live."""
    begun = (run for run in runs if run.manifest.status == "publishing")
    return next((run for run in begun if not live or run.published > live.published), None)


def _own_targets(run: Run, store: RunStore, config: Config) -> dict[str, Destination]:
    targets = destinations(
        store.root.session, config.export, served_tables.run_tables(run.manifest)
    )
    check_exports_are_own(store, targets)
    return targets


def _missing_exports(run: Run | None, targets: dict[str, Destination]) -> str:
    """Names the kinds of export that the run has and `targets` lacks."""
    kinds = set(map(export_kind, run.manifest.exports if run else ()))
    return " or ".join(sorted(kinds - set(map(export_kind, targets))))


def _mark(runs: list[Run], status: Status) -> None:
    for run in runs:
        run.manifest.status = status
        run.save_manifest()


def _prepare(
    run: Run, store: RunStore, config: Config, targets: dict[str, Destination], lock: Lease
) -> Run:
    check_writable(store, targets)
    run = without_blocked(run, store, config, lock)
    run.manifest.exports |= {name: masked(target.prepare(run)) for name, target in targets.items()}
    return run


def _switch(
    run: Run,
    original: Run,
    store: RunStore,
    config: Config,
    targets: dict[str, Destination],
    lock: Lease,
) -> None:
    """Switches to `run`, which is `original` or a copy of it without blocked ids."""
    if run.manifest.status != "published":
        run.manifest.status, run.manifest.published = "publishing", now()
    run.save_manifest()
    for target in targets.values():
        lock.check()
        target.switch(run)
    _retire_leftovers(run, store, config, lock)
    lock.check()
    store.make_live(run)
    run.manifest.published = now()
    _mark([run], "published")
    versions = store.versions(run.manifest.origin)
    _mark([each for each in versions if each.id != run.id], "replaced")
    if run is not original:
        _mark([original], "replaced")  # the caller's own object, which it may save again
        write_report(run, config, None)


def _retire_leftovers(run: Run, store: RunStore, config: Config, lock: Lease) -> None:
    """Stops every export of a table that the run lacks."""
    for leftovers in find_leftovers(store, config.export, run).values():
        with _warning_if_refused():
            for leftover in list(leftovers):
                lock.check()
                with _warning_if_refused():
                    leftover.retire()
                    log.info("Run %s has no lists for %s, which is retired", run.id, leftover.name)


@contextmanager
def _warning_if_refused() -> Iterator[None]:
    """Logs a missing right, which must not block a night or a rollback. `status` reports it."""
    try:
        yield
    except ConfigError as refusal:
        log.warning("An export may still serve an earlier run. %s", masked(refusal))


def _check_none_left(run: Run, store: RunStore, config: Config) -> None:
    leftovers = find_leftovers(store, config.export, run).values()
    if names := [each.name for each in chain(*leftovers)]:
        raise ConfigError(
            f"Run {run.id} is live, but the {' and '.join(names)} export could not be retired, "
            "and may still serve these ids. Fix what the warning names, and repeat `withdraw`."
        )


def _rollback_pair(store: RunStore, loaded: LoadedConfig) -> tuple[Run | None, Run]:
    """Returns the run to take back (None if its manifest is lost) and the one to return to."""
    bad = store.live() if is_run_id(store.live_id() or "") else store.last_published()
    earlier = store.published()
    if not (bad or earlier):
        store.open_live()  # raises an error that says why there is none
    if bad:
        earlier = [run for run in earlier if run.manifest.origin != bad.manifest.origin]
        half_live = interrupted_switch(store.runs(), bad)
        if half_live and bad.manifest.status != "rolled_back":  # or a rollback was interrupted
            bad, earlier = half_live, [bad, *earlier]
    for run in earlier:
        if not may_roll_back_to(run.manifest, loaded):
            log.warning("Run %s is passed over, since it seems to be another job's.", run.id)
        elif damage := run.damage():
            log.warning("Run %s is passed over, since it is damaged: %s", run.id, damage)
        else:
            return bad, run
    raise ConfigError(
        f"There is no run before {bad.id if bad else store.live_id()} to roll back to. Start a "
        "new `run`, or make a run that `status` lists live with "
        "`publish CONFIG --run-id ID --force`."
    )
