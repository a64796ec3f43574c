"""Measures a run beside the live one, and finds every reason to hold it back."""

import logging
from contextlib import suppress
from datetime import date
from statistics import median_low

from pyspark.sql import functions as F

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.publishing import Gate
from recsys_spark.config.schema import Config
from recsys_spark.engine import arrow
from recsys_spark.errors import Damaged
from recsys_spark.ingest.source import today_in
from recsys_spark.publish import figures, gate
from recsys_spark.publish.days import source_delay, with_history
from recsys_spark.publish.exports.base import Destination
from recsys_spark.publish.ownership import is_own
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.runs.integrity import reading
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.nights import LENGTH, recent_nights, summarise_night
from recsys_spark.runs.store import Run, RunStore

log = logging.getLogger(__name__)

_SHAPE_THE_LISTS = {
    "ratings",
    "filters",
    "impressions",
    "model",
    "candidates",
    "ranker",
    "recommend",
    "lists",
    "experiment",
}


def sample_of(run: Run, sized_as: Manifest) -> ListSample:
    """Samples a run's lists. Runs with the same `sized_as` give the same users."""
    lists = run.read("recommendations")
    if "propensities" in lists.columns:  # random entries would make any lists look varied
        lists = lists.withColumn(
            "items", F.expr("filter(items, (_, at) -> sources[at] != 'explore')")
        )
    return ListSample.of(lists, sized_as.counts["lists"], sized_as.list_rules.top)


def baseline(store: RunStore, loaded: LoadedConfig) -> Run | None:
    """Returns the run that a new one is compared with."""
    live = store.last_published()
    if live and not live.manifest.job:  # release 0.2 stored no gate history, so use its kept runs
        earlier = (run.manifest for run in store.published()[::-1] if run.id != live.id)
        live.manifest.earlier_nights = [
            summarise_night(run) for run in earlier if is_own(run, loaded)
        ]
        with suppress(Damaged), reading(live.id):
            live.manifest.figures["eligible_items"] = figures.eligible_items(live)
    return live


def measure(run: Run, sample: ListSample, live: Run | None, config: Config) -> None:
    """Records in the manifest every figure that the gate checks."""
    manifest, before = run.manifest, live.manifest if live else None
    manifest.previous_run = live.id if live else None
    manifest.earlier_nights = recent_nights(before)
    manifest.days, manifest.delay_days = (
        with_history(manifest, before),
        source_delay(manifest, before),
    )
    empty = arrow.lengths_of(sample.lists) == 0
    manifest.figures["empty_lists"] = float(empty.mean())
    manifest.figures["eligible_items"] = figures.eligible_items(run)
    manifest.figures.pop(gate.REAL_GROWTH, None)
    previous = None
    if live:
        try:
            with reading(f"The live run {live.id}"):
                manifest.figures |= figures.familiar_ids(run, live)
                previous = sample_of(live, manifest)
                if _has_jumped(manifest, live.manifest, config) and live.has("events"):
                    manifest.figures[gate.REAL_GROWTH] = figures.real_growth(run, live, config)
        except Damaged as damage:
            log.warning("%s, so the gate goes by its manifest alone", damage)
    manifest.lists = sample.metrics(previous, [manifest.list_rules.top])
    manifest.notices = _carousel_notices(manifest, config.gate)


def _has_jumped(run: Manifest, live: Manifest, config: Config) -> bool:
    now, then = summarise_night(run).figures, summarise_night(live).figures
    sizes = (name for name in gate.SIZES if name in then)
    return any(now[name] > config.gate.max_input_growth * then[name] for name in sizes)


def reasons_to_hold(
    run: Manifest,
    live: Run | None,
    store: RunStore,
    targets: dict[str, Destination],
    loaded: LoadedConfig,
) -> list[str]:
    before = live.manifest if live else None
    served = {"the live run": before.date if before else None}
    for name, target in targets.items():
        served[f"the {name} export"] = lists.date if (lists := target.served(store)) else None
    if reason := _date_fault(run.date, served, today_in(loaded.config.source)):
        return [reason]
    if run.status == "rolled_back":
        return ["it was rolled back"]
    if run.frozen:
        return []
    if not live and loaded.config.gate.enabled and (fault := store.pointer_fault()):
        return [f"there is nothing to compare it with, since {fault}"]
    retuned = before is not None and _is_retuned(before, loaded)
    return gate.gate_failures(run, before, loaded.config, retuned)


def _date_fault(day: date | None, served: dict[str, date | None], today: date) -> str | None:
    """Holds back a run that is older than what is served. Served future dates are ignored."""
    if day and day > today:
        return f"it is for {day}, which is in the future"
    for what, other in served.items():
        if day and other and day < other <= today:
            return f"it is for {day}, and {what} for {other}"
    return None


def _is_retuned(live: Manifest, loaded: LoadedConfig) -> bool:
    """Whether settings that shape the lists changed. They are compared with ${NAME} unexpanded."""
    then, now = live.config, loaded.stored
    return any((then.get(key) or None) != (now.get(key) or None) for key in _SHAPE_THE_LISTS)


def _carousel_notices(run: Manifest, limits: Gate) -> list[str]:
    """Warns of carousels that are empty or have shrunk. They do not hold the main list back."""
    notices, tonight = [], summarise_night(run).figures
    for name in run.carousels:
        length = tonight[LENGTH + name]
        earlier = (night.figures.get(LENGTH + name) for night in run.earlier_nights)
        usual = median_low([each for each in earlier if each is not None] or [0])
        if not length:
            notices.append(f"The carousel {name} is empty, since nothing qualifies for it.")
        elif length < limits.min_lists_share * usual:
            notices.append(
                f"The carousel {name} has shrunk to {length:.1f} items a list, from {usual:.1f}."
            )
    return notices
