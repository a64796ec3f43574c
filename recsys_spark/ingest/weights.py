"""Learns the behaviours' weights during ingest, from a sample of users that the driver collects."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from recsys_spark.config.schema import Config
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import behaviour_mask
from recsys_spark.dataset.pairs import RatingRule, to_pairs
from recsys_spark.dataset.splits import CutOff, sample_users
from recsys_spark.dataset.user_rows import UserRows, merged
from recsys_spark.engine.in_process import InProcess
from recsys_spark.ingest.cut_offs import HORIZONS, plan_cut_offs
from recsys_spark.ingest.weight_fitting import FEWEST_CASES, Sample, fit_weights
from recsys_spark.runs.manifest import Manifest

log = logging.getLogger(__name__)

_SAMPLED_EVENTS, _MOST_OF_A_USER = 2_000_000, 10_000


def learned_weights(
    manifest: Manifest, config: Config, size: int, events: UserBlocks, rule: RatingRule
) -> Behaviours:
    """Returns the rule's behaviours with weights that are fitted to the `size` events.

    With too few successes after the cut-offs, they keep the configured ones.
    """
    behaviours = rule.behaviours
    assert behaviours
    sampled = events.select(partial(sample_users, _SAMPLED_EVENTS / size, _MOST_OF_A_USER))
    rule = rule._replace(takes_log=False)
    # A success may come days after the behaviour that led to it.
    cut_offs = plan_cut_offs(manifest, config, horizons=reversed(HORIZONS))
    samples = _samples(sampled, cut_offs, rule, config)
    found = fit_weights(samples, np.array(behaviours.weights), config.model.seed)
    if found is None:
        log.warning(
            "The configured weights are used, since ratings.learn_weights takes %d successes of "
            "known users and items in the last days.",
            FEWEST_CASES,
        )
        return behaviours
    return behaviours.weighted(float(f"{weight:.3g}") for weight in found)


def _samples(
    sampled: UserBlocks, cut_offs: list[CutOff], rule: RatingRule, config: Config
) -> Iterator[Sample]:
    if not (blocks := sampled.blocks.collect()):
        return
    events = merged(blocks)
    matrix = partial(_matrix, events, len(sampled.item_ids.value))
    on_driver = replace(sampled, blocks=InProcess().partitions([events]))
    for cut_off in cut_offs:
        split = cut_off.for_events(on_driver, rule.first_day)
        before, after = split.before(events), split.after(events)
        if not (before.size and after.size):
            continue
        pairs = [to_pairs(before, each) for each in _for_each_behaviour(rule)]
        amounts = [matrix(each, np.nan_to_num(each.columns["rating"])) for each in pairs]
        seen = matrix(pairs[0], _is_seen(pairs[0], rule, config))
        later = to_pairs(after, rule.for_labels())
        successes = matrix(later, later.columns["rating"] > 0) > seen
        touched: sparse.csr_array = sum(map(abs, amounts))
        users, items = (np.flatnonzero(touched.sum(axis=at)) for at in (1, 0))
        *amounts, seen, successes = (each[users][:, items] for each in (*amounts, seen, successes))
        yield Sample(amounts, seen, successes)


def _for_each_behaviour(rule: RatingRule) -> list[RatingRule]:
    assert rule.behaviours
    alone = map(rule.behaviours.weighted, np.eye(len(rule.behaviours.names)))
    return [rule._replace(behaviours=each, viewing_weight=0) for each in alone]


def _is_seen(pairs: UserRows, rule: RatingRule, config: Config) -> np.ndarray:
    assert rule.behaviours
    if names := config.recommend.seen_behaviours:
        return pairs.columns["behaviours"] & behaviour_mask(names, rule.behaviours.names) > 0
    # Without times, a held-out pair has no earlier events, so own items would never succeed.
    return np.full(pairs.size, not config.predicts_repeats)


def _matrix(events: UserRows, items: int, pairs: UserRows, values: np.ndarray) -> sparse.csr_array:
    """Returns the pairs' values, with a row for each user of `events`."""
    users = pc.index_in(pairs.users, events.users).to_numpy()[pairs.owners()]
    entries = values.astype(np.float64), (users, pairs.columns["item"])
    matrix = sparse.csr_array(entries, (len(events.users), items))
    matrix.eliminate_zeros()
    return matrix
