"""Fits the model of what is due, and scores every user's own items, for `only_seen`.

The driver collects the purchases of a sample of users, with about a million events between them.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.behaviours import Behaviours
from recsys_spark.ingest.pairs import untransformed
from recsys_spark.kernels import due
from recsys_spark.recommend import purchases
from recsys_spark.recommend.purchases import PurchaseRule
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow
from recsys_spark.spark.cache import Cache

_SAMPLED_EVENTS = 1_000_000
_HORIZON_DAYS = 7


@contextmanager
def purchase_rule(
    run: Run, data: Encoded, tracked: Behaviours | None, behaviours: int
) -> Iterator[tuple[PurchaseRule, Cache]]:
    """Also yields a cache, which is closed with the rule."""
    if not run.has("events"):
        raise ConfigError(
            f"Run {run.id} has no events/, which these lists need. Start a new `run`."
        )
    ids = arrow.collect(run.read("event_items")).sort_by("index")["id"]
    neutral = untransformed(run.manifest.neutral_rating, bool(run.manifest.log_ratings))
    with closing(Cache(run.folder.spark.sparkContext)) as cache:
        indices = cache.broadcast(pc.index_in(ids, data.items.ids).fill_null(-1).to_numpy())
        yield PurchaseRule(indices, neutral, tracked, behaviours), cache


def store_due(
    run: Run, name: str, data: Encoded, tracked: Behaviours | None, behaviours: int
) -> DataFrame:
    """Stores the table `name`, in `purchases.DUE`. `behaviours` is a mask, or 0 for any."""
    with purchase_rule(run, data, tracked, behaviours) as (rule, cache):
        events = arrow.Batches.of(run.read("events").drop("times", "baskets"))
        share = _SAMPLED_EVENTS / run.manifest.counts["events"]
        sample = events.rdd().flatMap(partial(purchases.sampled, rule, share)).collect()
        if not (bought := purchases.merged(sample)):
            raise InputError(
                "only_seen has nothing to list, since no event counts as a purchase. Check "
                "exclude_seen and ratings.target."
            )
        model = cache.broadcast(due.fit(bought, data.items.size, data.last_day, _HORIZON_DAYS))
        score = partial(purchases.due_scores, rule, model, data.last_day)
        return run.write(name, events.map(score, purchases.DUE))
