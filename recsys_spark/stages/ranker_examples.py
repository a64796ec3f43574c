"""Makes the ranker's examples: trains every source as of each cut-off, and labels its candidates.

The driver collects at most 2M rows at a cut-off and 3M in all, and fewer if 2M rows would be over
400 MB or its broadcast limit. A row has 4 bytes for each feature.
"""

from contextlib import closing
from functools import partial

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame

from recsys_spark.config.schema import Config
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import rated_users
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine.spark.cache import Cache
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.ingest.impressions.exposure import with_shown
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress, Silence
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.users import as_code, with_embeddings
from recsys_spark.runs.manifest import ListRules
from recsys_spark.runs.store import Run
from recsys_spark.stages import cut_offs, models, steps
from recsys_spark.stages.cut_off_plan import cut_offs_of
from recsys_spark.two_stage import examples
from recsys_spark.two_stage.broadcasting import Ensemble, broadcast, check_fits
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.labels import CutOff
from recsys_spark.two_stage.past_filters import filters_at

# What a replay has made for earlier nights, by the cut-off and the sources' settings.
Memo = dict[tuple[CutOff, tuple[ModelSpec, ...]], Examples | None]

_ENOUGH_POSITIVES = 6000
_MOST_ROWS, _MOST_BYTES = 2_000_000, 400_000_000
_FEATURES_PER_SOURCE, _FEATURES_PER_BEHAVIOUR, _OTHER_FEATURES = 3, 7, 25


def gather(
    run: Run,
    config: Config,
    sources: dict[str, ModelSpec],
    side_tables: SideTables,
    progress: Progress,
    memo: Memo | None = None,
) -> tuple[list[CutOff], Examples | None]:
    """Goes back one cut-off at a time, until there are enough examples. `memo` is updated."""
    most_rows = rows_that_fit(run, len(sources) + 1)
    planned, memo = cut_offs_of(run.manifest, config), {} if memo is None else memo
    found: dict[CutOff, Examples] = {}
    keys = {cut_off: (cut_off, tuple(sources.values())) for cut_off in planned}
    for stale in set(memo) - set(keys.values()):
        del memo[stale]
    with closing(cut_offs.events_of(run, config)) as events:
        for number, (cut_off, key) in enumerate(keys.items(), 1):
            progress.advanced("ranker", number, len(planned), "cut-offs for the ranker")
            if key not in memo:
                memo[key] = _at(cut_off, run, config, events, sources, side_tables)
            if made := memo[key]:
                found[cut_off] = made
            rows = sum(len(each.labels) for each in found.values())
            positives = sum(each.labels.sum() for each in found.values())
            if positives >= _ENOUGH_POSITIVES or rows >= most_rows // 2:
                break
    return list(found), Examples.joined(list(found.values())) if found else None


def rows_that_fit(run: Run, sources: int) -> int:
    behaviours = len(run.manifest.behaviours)
    features = _FEATURES_PER_SOURCE * sources + _FEATURES_PER_BEHAVIOUR * behaviours
    room = min(_MOST_BYTES, steps.budget(run).broadcast_bytes)
    return min(_MOST_ROWS, room // (4 * (features + _OTHER_FEATURES)))


def _at(
    cut_off: CutOff,
    run: Run,
    config: Config,
    events: UserBlocks,
    sources: dict[str, ModelSpec],
    side_tables: SideTables,
) -> Examples | None:
    with cut_offs.as_of(run, config, events, cut_off) as past:
        if not past:
            return None
        data, budget = steps.encoded(past), steps.budget(past)
        with cut_offs.labels_after(run, config, events, cut_off, data) as labels:
            if not labels:
                return None
            models.train(past, None, config.model.spec, Silence())
            main = models.load(past)
            trained = models.load_sources(past, models.train_sources(past, sources))
            features = item_features(data, side_tables.content)
            ensemble = Ensemble(main, {config.model.name: main} | trained, features)
            check_fits(ensemble.sources, data, budget)
            most_rows = rows_that_fit(run, len(ensemble.sources))
            return of_ensemble(ensemble, data, labels, config, side_tables, budget, most_rows)


def of_ensemble(
    ensemble: Ensemble,
    data: Encoded,
    labels: DataFrame,
    config: Config,
    side_tables: SideTables,
    budget: Budget,
    most_rows: int,
) -> Examples | None:
    """Labels the candidates of models that were trained on `data`. None if none is relevant."""
    rules = ListRules(min_item_ratings=config.recommend.min_item_ratings or 1)
    side_tables, facts = filters_at(side_tables, data, labels)
    if not (eligible := eligible_items(data.items, data.stats, rules, side_tables)):
        return None
    users = rated_users(data.histories).join(labels.hint("broadcast"), "user", "inner")
    users = with_shown(users, data, data.shown).withColumn("source", as_code(ListSource.MODEL))
    if facts and side_tables.stores:
        users = users.join(side_tables.stores.homes, "user", "left")
    with (
        broadcast(ensemble, data, eligible["index"]) as sent,
        with_embeddings(sent.with_embeddings(users), data, ensemble.main, budget) as batches,
        closing(Cache(batches.context)) as kept,
    ):
        seen_by = data.seen_by(config.recommend.exclude_seen)
        label = partial(
            examples.labelled, sent.sources, sent.context, kept.broadcast(facts), seen_by
        )
        return _collect(kept.keep(batches.rdd().flatMap(label)), most_rows)


def _collect(parts: RDD[Examples], most_rows: int) -> Examples | None:
    """Collects the users with the lowest draws whose rows fit, in the order of their draws."""
    sizes = parts.map(lambda part: np.array([part.users, np.diff(part.indptr)])).collect()
    draws, rows = np.concatenate([np.empty((2, 0)), *sizes], axis=1)
    if not rows.any():
        return None
    order = np.argsort(draws)
    last = draws[order][np.cumsum(rows[order]) <= most_rows].max()
    found = parts.map(lambda part: part.of_cases(part.users <= last)).collect()
    return Examples.joined(found).in_order()
