"""Labels the candidates that trained models propose to a sample of users."""

from functools import partial
from typing import NamedTuple

import numpy as np

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import rated_users
from recsys_spark.dataset.shown import with_shown
from recsys_spark.engine.base import Cache, Partitions, Table
from recsys_spark.models.spec import ModelSpec
from recsys_spark.recommend.groups.building import member_choice
from recsys_spark.recommend.sharding import ranker_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.users import with_embeddings
from recsys_spark.runs.manifest import ListRules
from recsys_spark.two_stage import examples
from recsys_spark.two_stage.content_features import most_features
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.past_filters import filters_at
from recsys_spark.two_stage.sources import Ensemble

_MOST_ROWS, _MOST_BYTES = 2_000_000, 600_000_000
_FEATURES_PER_SOURCE, _FEATURES_PER_BEHAVIOUR, _OTHER_FEATURES = 3, 7, 33
_FEATURES_OF_SERIES = 4


class RankedList(NamedTuple):
    """A list that gets a ranker of its own."""

    config: Config  # with that list as `recommend`
    sources: dict[str, ModelSpec]
    filters: SideTables

    def most_rows(self, data: Dataset) -> int:
        """How many of its examples' rows the driver may hold. A row has 4 bytes a feature."""
        features = _FEATURES_PER_SOURCE * (len(self.sources) + 1) + _OTHER_FEATURES
        features += _FEATURES_PER_BEHAVIOUR * len(data.behaviours)
        features += _FEATURES_OF_SERIES * data.has_series
        features += most_features(data.catalogue.columns) if data.catalogue else 0
        return min(_MOST_ROWS, min(_MOST_BYTES, data.engine.budget.shared_bytes) // (4 * features))


def label_candidates(
    ensemble: Ensemble, data: Dataset, labels: Table, ranked: RankedList, most_rows: int
) -> Examples | None:
    """Labels the candidates of models that were trained on `data`. None if none is relevant."""
    settings = ranked.config.recommend
    rules = ListRules(min_item_ratings=settings.min_item_ratings or 1)
    tables, facts = filters_at(ranked.filters, data, labels)
    if not (eligible := ranker_items(data, ensemble.main, rules, tables)):
        return None
    users = with_shown(
        rated_users(data.histories).join(labels, "user"), data.items.table, data.shown
    )
    if facts and tables.stores:
        users = users.join(tables.stores.homes, "user", "left")
    with Cache(data.engine) as cache:
        sent = ensemble.share(data, eligible["index"], cache)
        # A stored dataset has gaps if users were withdrawn from it.
        users = with_embeddings(
            sent.with_embeddings(users), data, ensemble.main, cache, not data.bounded
        )
        seen_by = data.seen_by(settings.exclude_seen)
        filters = cache.share((facts, member_choice(data, settings, tables, data.all_ids, facts)))
        label = partial(examples.labelled, sent.sources, sent.context, filters, seen_by)
        parts = users.partitions().map_partitions(partial(examples.in_larger_batches, label))
        return _collect(cache.keep(parts), most_rows)


def _collect(parts: Partitions[Examples], most_rows: int) -> Examples | None:
    """Collects the users with the lowest draws whose rows fit, in the order of their draws."""
    sizes = parts.map(lambda part: np.array([part.users, np.diff(part.indptr)])).collect()
    draws, rows = np.concatenate([np.empty((2, 0)), *sizes], axis=1)
    if not rows.any():
        return None
    order = np.argsort(draws)
    last = draws[order][np.cumsum(rows[order]) <= most_rows].max(initial=draws.min())
    found = parts.map(lambda part: part.select_cases(part.users <= last)).collect()
    return Examples.joined(found).in_order()
