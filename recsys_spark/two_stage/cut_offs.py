"""Makes the ranker's examples: trains every source as of each cut-off, and labels its candidates.

The driver collects at most 2M rows at a cut-off and 3M in all, and fewer if 2M rows would be over
400 MB or the limit of a shared value. A row has 4 bytes for each feature.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import Events
from recsys_spark.dataset.histories import rated_users
from recsys_spark.dataset.shown import with_shown
from recsys_spark.dataset.splits import CutOff
from recsys_spark.engine.base import Cache, Engine, Partitions, Table
from recsys_spark.models.base import Workspace
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import QuietProgress
from recsys_spark.recommend.sharding import eligible_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.users import with_embeddings
from recsys_spark.runs.manifest import ListRules
from recsys_spark.two_stage import examples
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.past_filters import filters_at
from recsys_spark.two_stage.sources import Ensemble, fit_model, fit_sources

_ENOUGH_POSITIVES = 6000
_MOST_ROWS, _MOST_BYTES = 2_000_000, 400_000_000
_FEATURES_PER_SOURCE, _FEATURES_PER_BEHAVIOUR, _OTHER_FEATURES = 3, 7, 25

# What a replay has made for earlier nights, by the cut-off and `RankedList.key`.
Memo = dict[tuple[CutOff, str], Examples | None]


class RankedList(NamedTuple):
    """A list that gets a ranker of its own."""

    config: Config  # with that list as `recommend`
    sources: dict[str, ModelSpec]
    filters: SideTables

    @property
    def key(self) -> str:
        """What decides its examples within one replay."""
        specs = (each.model_dump_json(exclude={"entries_on"}) for each in self.sources.values())
        return repr([self.config.recommend.exclude_seen, *self.sources, *specs])


def gather_examples(
    lists: Mapping[str, RankedList],
    main: ModelSpec,
    events: Events,
    cut_offs: list[CutOff],
    workspace: Workspace,
    memo: Memo,
) -> dict[str, dict[CutOff, Examples]]:
    """Goes back one cut-off at a time, until each list has enough examples. It updates `memo`."""
    found: dict[str, dict[CutOff, Examples]] = {name: {} for name in lists}
    for stale in [key for key in memo if key[0] not in cut_offs]:
        del memo[stale]
    for number, cut_off in enumerate(cut_offs, 1):
        wanting = {
            name: each for name, each in lists.items() if not _are_enough(found[name], each, events)
        }
        if not wanting:
            break
        workspace.progress.advanced("ranker", number, len(cut_offs), "cut-offs for the ranker")
        if new := [each for each in wanting.values() if (cut_off, each.key) not in memo]:
            made = _examples_at(cut_off, new, main, events, workspace)
            memo |= {(cut_off, each.key): made.get(each.key) for each in new}
        for name, each in wanting.items():
            if own := memo[cut_off, each.key]:
                found[name][cut_off] = own
    return found


def label_candidates(
    ensemble: Ensemble, data: Dataset, labels: Table, ranked: RankedList
) -> Examples | None:
    """Labels the candidates of models that were trained on `data`. None if none is relevant."""
    settings = ranked.config.recommend
    rules = ListRules(min_item_ratings=settings.min_item_ratings or 1)
    tables, facts = filters_at(ranked.filters, data, labels)
    if not (eligible := eligible_items(data.items, data.stats, rules, tables)):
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
        label = partial(examples.labelled, sent.sources, sent.context, cache.share(facts), seen_by)
        most_rows = _rows_that_fit(data.engine, len(ensemble.sources), len(data.behaviours))
        return _collect(cache.keep(users.partitions().flat_map(label)), most_rows)


def _examples_at(
    cut_off: CutOff, lists: list[RankedList], spec: ModelSpec, events: Events, workspace: Workspace
) -> dict[str, Examples | None]:
    """Returns each list's examples, by its key. The lists share the cut-off's trained models."""
    assert workspace.scratch
    split, folder = events.split(cut_off), workspace.scratch / "cut_off"
    try:
        with events.dataset_before(split) as data:
            if not (data and (labels := events.labels_after(split, data))):
                return {}
            quiet = Workspace(folder / "checkpoints", QuietProgress())
            main = fit_model(spec, data, quiet, folder / "model", is_source=False)
            specs = {label: source for each in lists for label, source in each.sources.items()}
            trained = fit_sources(specs, data, main, quiet, folder / "sources")
            features, found = item_features(data, lists[0].filters.content), {}
            for each in lists:
                sources = {spec.name: main} | {label: trained[label] for label in each.sources}
                found[each.key] = label_candidates(
                    Ensemble(main, sources, features), data, labels, each
                )
            return found
    finally:
        folder.delete()


def _are_enough(found: dict[CutOff, Examples], ranked: RankedList, events: Events) -> bool:
    tracked = events.rule.behaviours
    behaviours = len(tracked.names) if tracked else 0
    most_rows = _rows_that_fit(events.blocks.blocks.engine, len(ranked.sources) + 1, behaviours)
    rows = sum(len(each.labels) for each in found.values())
    positives = sum(each.labels.sum() for each in found.values())
    return bool(found) and (positives >= _ENOUGH_POSITIVES or rows >= most_rows // 2)


def _rows_that_fit(engine: Engine, sources: int, behaviours: int) -> int:
    features = _FEATURES_PER_SOURCE * sources + _FEATURES_PER_BEHAVIOUR * behaviours
    room = min(_MOST_BYTES, engine.budget.shared_bytes)
    return min(_MOST_ROWS, room // (4 * (features + _OTHER_FEATURES)))


def _collect(parts: Partitions[Examples], most_rows: int) -> Examples | None:
    """Collects the users with the lowest draws whose rows fit, in the order of their draws."""
    sizes = parts.map(lambda part: np.array([part.users, np.diff(part.indptr)])).collect()
    draws, rows = np.concatenate([np.empty((2, 0)), *sizes], axis=1)
    if not rows.any():
        return None
    order = np.argsort(draws)
    last = draws[order][np.cumsum(rows[order]) <= most_rows].max()
    found = parts.map(lambda part: part.select_cases(part.users <= last)).collect()
    return Examples.joined(found).in_order()
