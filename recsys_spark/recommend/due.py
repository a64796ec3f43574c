"""Fits the model of what is due, and scores every user's own items, for `only_seen`.

The driver collects the purchases of a sample of users, with about a million events between them.
"""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.config.schema import Config
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import day_number, to_date
from recsys_spark.dataset.pairs import RatingRule, untransformed
from recsys_spark.engine.base import Cache, Engine, Table
from recsys_spark.errors import ConfigError
from recsys_spark.ingest.source import Window
from recsys_spark.kernels import due
from recsys_spark.recommend import purchases
from recsys_spark.recommend.purchases import EventItems, PurchaseRule
from recsys_spark.runs.datasets import stored_bounds
from recsys_spark.runs.store import Run

_SAMPLED_EVENTS = 1_000_000
_HORIZON_DAYS = 7
_ITEM_FILTERS = "blocked_items", "min_users_per_item"


def purchase_rule(
    run: Run, data: Dataset, config: Config, behaviours: int, cache: Cache
) -> PurchaseRule:
    if not run.has("events"):
        raise ConfigError(
            f"Run {run.id} has no events/, which these lists need. Start a new `run`."
        )
    ids = run.table("event_items", data.engine).collect().sort_by("index")["id"]
    indices = pc.index_in(data.lead_ids(ids), data.items.ids).fill_null(-1).to_numpy()
    rating = _rating_rule(run, config, data.last_day, data.tracked)
    fewest_items = _as_ingested(run, config, "filters", "min_items_per_user") or 1
    items = cache.share(
        EventItems(ids, indices, _removed_items(run, ids, indices), bool(data.groups))
    )
    return PurchaseRule(items, rating, fewest_items, data.neutral, stored_bounds(run), behaviours)


def events_for(run: Run, rule: PurchaseRule, engine: Engine) -> Table:
    """The run's events. Their times are read only if the rule needs them."""
    return run.table("events", engine).drop(*["times"] * (not rule.needs_times))


def store_due(run: Run, name: str, data: Dataset, config: Config, behaviours: int) -> Table:
    """Stores the table `name`, in `purchases.DUE`. `behaviours` is a mask, or 0 for any.

    The table is empty if no event counts as a purchase.
    """
    with Cache(data.engine) as cache:
        rule = purchase_rule(run, data, config, behaviours, cache)
        events = events_for(run, rule, data.engine).drop("baskets")
        share = _SAMPLED_EVENTS / run.manifest.counts["events"]
        sample = events.partitions().flat_map(partial(purchases.sampled, rule, share)).collect()
        if bought := purchases.merged(sample):
            model = due.fit(bought, data.items.size, data.last_day, _HORIZON_DAYS)
        else:  # users outside the sample may still have purchases
            model = due.unfitted(data.items.size, _HORIZON_DAYS)
        score = partial(purchases.due_scores, rule, cache.share(model), data.last_day)
        return run.save(name, events.map(score, purchases.DUE))


def _rating_rule(run: Run, config: Config, last_day: int, tracked: Behaviours | None) -> RatingRule:
    """The rule by which ingest rated the run's events."""
    setting, takes_log = partial(_as_ingested, run, config), bool(run.manifest.log_ratings)
    window = Window.ending(to_date(last_day), setting("source", "window_days"))
    return RatingRule(
        stars=bool(setting("ratings", "column")),
        takes_log=takes_log,
        half_life_days=setting("ratings", "half_life_days"),
        neutral=untransformed(run.manifest.neutral_rating, takes_log),
        first_day=day_number(window.start),
        last_day=last_day,
        daily_cap=setting("filters", "max_events_per_user_per_day"),
        behaviours=tracked,
        kind_weights=config.ratings.kind_weights(),
    )


def _as_ingested(run: Run, config: Config, section: str, key: str) -> Any:
    """The setting that ingest applied, even if the config has changed since.

    The manifest lacks it in an evaluation's runs, and where it came from the environment.
    """
    stored = run.manifest.config.get(section)
    if stored is None or "${" in str(stored.get(key)):
        return getattr(getattr(config, section), key)
    return stored.get(key)


def _removed_items(run: Run, ids: pa.Array, indices: np.ndarray) -> NDArray[np.bool_] | None:
    """Whether the filters left each item without a rating, or None if they removed no item."""
    counts = run.manifest.counts
    if not any(counts.get(f"ratings_removed_by_{name}") for name in _ITEM_FILTERS):
        return None
    if not counts.get("users_sampled"):
        return indices < 0
    # Sampling also takes the index of some items, and those count towards a user's activity.
    rated = run.table("ratings", run.spark_engine).select("item").distinct().collect()["item"]
    return ~pc.is_in(ids, rated).to_numpy(zero_copy_only=False)
