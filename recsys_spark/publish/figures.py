"""What the gate measures on a run's stored tables."""

from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.dataset.event_tables import distinct_events
from recsys_spark.dataset.histories import day_number
from recsys_spark.engine import arrow
from recsys_spark.ingest.source import Window
from recsys_spark.kernels.arrays import Longs
from recsys_spark.publish.gate import NEW_RATERS, NEW_RATINGS
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.store import Run

_SAMPLED_USERS = 20_000
_DRAWS = 2**40
_IDENTIFY_AN_EVENT = "user", "items", "days"
_FEWEST_NEW_RATINGS = 20  # fewer say nothing about the ids
_BUSY_SHARE_OF_USERS = 0.25
_BUSY_ITEMS = 10


def eligible_items(run: Run) -> int:
    """Counts the rated items that a list may hold."""
    side_tables, fewest = stored_eligibility(run), run.manifest.list_rules.min_item_ratings
    if fewest == 1 and not side_tables.conditions:
        return run.manifest.counts["items"]
    enough = run.read("item_stats").where(F.col("ratings") >= fewest)
    return side_tables.eligible(enough.join(run.read("items"), "index", "inner")).count()


def real_growth(run: Run, live: Run, config: Config) -> float:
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
    found = arrow.batches_of(events).map(partial(distinct_events, first_day)).collect()
    counts = np.concatenate([[0], *found])
    return counts[counts > 0] if counts.any() else counts


def _ratings_per_item(run: Run) -> Longs:
    """Collects each item's number of ratings."""
    batches = arrow.batches_of(run.read("item_stats").select("ratings")).collect()
    return np.concatenate([batch["ratings"].to_numpy() for batch in batches])


def _sampled_share(run: Run) -> float:
    return min(1.0, _SAMPLED_USERS / run.manifest.counts["users"])


def _sampled(table: DataFrame, share: float) -> DataFrame:
    return table.where(F.pmod(F.xxhash64("user"), F.lit(_DRAWS)) < share * _DRAWS)


def familiar_ids(run: Run, live: Run) -> dict[str, float]:
    """Returns the shares of the new ratings whose user, item or either the live run knew."""
    share = _sampled_share(run)
    ratings = _sampled(run.read("ratings"), share)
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
    return shares | {NEW_RATINGS: new / share, NEW_RATERS: raters / share}
