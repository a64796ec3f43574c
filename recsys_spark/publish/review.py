"""Measures a run beside the live one, and finds every reason to hold it back."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from statistics import median_low

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.publishing import Gate
from recsys_spark.config.schema import Config
from recsys_spark.dataset.event_tables import distinct_events
from recsys_spark.dataset.histories import day_number
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import Damaged
from recsys_spark.ingest.source import Window, today_in
from recsys_spark.kernels.arrays import Longs
from recsys_spark.publish import gate
from recsys_spark.publish.days import source_delay, with_history
from recsys_spark.publish.exports.base import Destination
from recsys_spark.publish.ownership import is_own
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.sameness import measure_sameness
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.datasets import by_group, open_dataset, stored_groups
from recsys_spark.runs.integrity import reading
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.nights import LENGTH, recent_nights, summarise_night
from recsys_spark.runs.store import Run, RunStore

log = logging.getLogger(__name__)

_SAMPLED_USERS = 20_000
_DRAWS = 2**40
_IDENTIFY_AN_EVENT = "user", "items", "days"
_FEWEST_NEW_RATINGS = 20  # fewer say nothing about the ids
_BUSY_SHARE_OF_USERS = 0.25
_BUSY_ITEMS = 10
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


def sample_lists(run: Run, sized_as: Manifest) -> ListSample:
    """Samples a run's lists. Runs with the same `sized_as` give the same users."""
    lists = run.read("recommendations")
    if "propensities" in lists.columns:  # random entries would make any lists look varied
        lists = lists.withColumn(
            "items", F.expr("filter(items, (_, at) -> sources[at] != 'explore')")
        )
    sample = ListSample.from_lists(lists, sized_as.counts["lists"], sized_as.list_rules.top)
    if not (groups := stored_groups(run)):
        return sample
    # A series that has moved on to its next episode is no change of a list.
    leads = groups.lead_ids(sample.lists.flatten())
    return replace(sample, lists=arrow.to_lists(arrow.list_indptr(sample.lists), leads))


def baseline(store: RunStore, loaded: LoadedConfig) -> Run | None:
    """Returns the run that a new one is compared with."""
    live = store.last_published()
    if live and not live.manifest.job:  # release 0.2 stored no gate history, so use its kept runs
        earlier = (run.manifest for run in store.published()[::-1] if run.id != live.id)
        live.manifest.earlier_nights = [
            summarise_night(run) for run in earlier if is_own(run, loaded)
        ]
        with suppress(Damaged), reading(live.id):
            live.manifest.figures["eligible_items"] = eligible_items(live)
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
    empty = arrow.list_lengths(sample.lists) == 0
    manifest.figures["empty_lists"] = float(empty.mean())
    manifest.figures["eligible_items"] = eligible_items(run)
    manifest.figures.pop(gate.REAL_GROWTH, None)
    previous = None
    if live:
        try:
            with reading(f"The live run {live.id}"):
                manifest.figures |= _familiar_ids(run, live)
                previous = sample_lists(live, manifest)
                if _has_jumped(manifest, live.manifest, config) and live.has("events"):
                    manifest.figures[gate.REAL_GROWTH] = _real_growth(run, live, config)
        except Damaged as damage:
            log.warning("%s, so the gate goes by its manifest alone", damage)
    manifest.lists = sample.metrics(previous, [manifest.list_rules.top])
    manifest.sameness = measure_sameness(run, sample)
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


def eligible_items(run: Run) -> int:
    """Counts the rated items that a list may hold."""
    data, fewest = open_dataset(run), run.manifest.list_rules.min_item_ratings
    side_tables = stored_eligibility(run, data.engine)
    if fewest == 1 and not side_tables.conditions:
        return data.items.size
    return int((side_tables.is_eligible(data.items) & (data.item_counts >= fewest)).sum())


def _real_growth(run: Run, live: Run, config: Config) -> float:
    """Returns the ratio of two runs' input, discounting duplicated rows and bots."""
    share = min(_sampled_share(run), _sampled_share(live))
    per_user = [_events_per_user(each, share, config) for each in (run, live)]
    per_item = [_ratings_per_item(each) for each in (run, live)]
    return capped_growth(per_user, per_item)


def capped_growth(per_user: list[Longs], per_item: list[Longs]) -> float:
    """Returns the growth in events. Each argument has tonight's counts and the live run's.

    Bots are a few accounts with many events, or many accounts on a few items. So the counts of the
    busiest users and items are capped, and the smaller of the two ratios is returned.
    """
    user_cap = max(np.quantile(each, 1 - _BUSY_SHARE_OF_USERS) for each in per_user)
    item_cap = max(np.sort(each)[-_BUSY_ITEMS - 1 :][0] for each in per_item)
    sums = (
        [np.minimum(each, cap).sum() for each in counts]
        for counts, cap in ((per_user, user_cap), (per_item, item_cap))
    )
    return float(min(now / max(1, then) for now, then in sums))


def _events_per_user(run: Run, share: float, config: Config) -> Longs:
    """Counts each sampled user's events in the window. An item counts once a day."""
    assert run.manifest.date
    events = _sampled(run.read("events"), share)
    events = events.select(*(name for name in events.columns if name in _IDENTIFY_AN_EVENT))
    first_day = day_number(Window.ending(run.manifest.date, config.source.window_days).start)
    found = from_frame(events).partitions().map(partial(distinct_events, first_day)).collect()
    counts = np.concatenate([[0], *found])
    return counts[counts > 0] if counts.any() else counts


def _ratings_per_item(run: Run) -> Longs:
    """Collects each item's number of ratings."""
    return (
        run.table("item_stats", run.spark_engine).select("ratings").collect()["ratings"].to_numpy()
    )


def _sampled_share(run: Run) -> float:
    return min(1.0, _SAMPLED_USERS / run.manifest.counts["users"])


def _sampled(table: DataFrame, share: float) -> DataFrame:
    return table.where(F.pmod(F.xxhash64("user"), F.lit(_DRAWS)) < share * _DRAWS)


def _familiar_ids(run: Run, live: Run) -> dict[str, float]:
    """Returns the shares of the new ratings whose user, item or either the live run knew."""
    share = _sampled_share(run)
    ratings = by_group(live, _sampled(run.read("ratings"), share), "item")
    users = _sampled(live.read("users").selectExpr("id as user", "true as known_user"), share)
    items = live.read("items").selectExpr("id as item", "true as known_item")
    new_user, new_item = F.col("known_user").isNull(), F.col("known_item").isNull()
    later = F.col("day") > F.lit(live.manifest.date) if "day" in ratings.columns else F.lit(False)
    conditions = later | new_user | new_item, new_user, new_item, new_user & new_item
    joined = ratings.join(users, "user", "left").join(items, "item", "left")
    user_count = F.count_distinct(F.when(conditions[0], F.col("user")))
    new, *unknown, raters = joined.agg(*map(F.count_if, conditions), user_count).collect()[0]
    # Without days, only the growth shows how many new ratings have familiar ids.
    new = max(new, share * (run.manifest.counts["ratings"] - live.manifest.counts["ratings"]))
    if new < _FEWEST_NEW_RATINGS:
        return {}
    names = "familiar_users", "familiar_items", "familiar_either"
    shares = {name: 1 - count / new for name, count in zip(names, unknown, strict=True)}
    return shares | {gate.NEW_RATINGS: new / share, gate.NEW_RATERS: raters / share}
