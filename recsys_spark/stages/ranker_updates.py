"""Updates the live run's ranker with the days since that run, in place of fitting a new one.

The live run holds its models as they were on its date, so no cut-off has to be trained. Tonight's
events only label its candidates. A run's state has learned from the days up to its own date, and
never changes. So whichever run is live, after a retry or a rollback too, each day is applied once.
"""

import hashlib
import json
import logging
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from recsys_spark.config.schema import Config
from recsys_spark.dataset.histories import day_number
from recsys_spark.errors import Damaged
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs import integrity
from recsys_spark.runs.results import Learning, RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.stages import cut_offs, ranker_examples, steps, stored_ranker
from recsys_spark.two_stage import choice
from recsys_spark.two_stage.broadcasting import Ensemble
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.labels import AtDay
from recsys_spark.two_stage.online import Learner

log = logging.getLogger(__name__)

MOST_DAYS = 31  # after a longer pause, the live run's models say little about tonight's


def first_state(run: Run, config: Config) -> Learning:
    assert run.manifest.date
    return Learning(through=run.manifest.date, updates=0, settings=settings_hash(run, config))


def updated(
    run: Run, config: Config, live: Run, sources: Collection[str], side_tables: SideTables
) -> tuple[Learner, RankerSummary] | None:
    """Returns None if the ranker must be fitted afresh. `sources` has tonight's labels."""
    before, state = live.manifest.ranker, first_state(run, config)
    if not (before and before.learning and before.learning.settings == state.settings):
        return None
    days, updates = (state.through - before.learning.through).days, before.learning.updates
    if not 0 <= days <= MOST_DAYS:
        return None
    is_due = days > 0 and updates >= config.ranker.refit_nights
    if config.ranker.name == "gbdt_ftrl" and (is_due or not set(before.used) <= set(sources)):
        return None
    try:
        with integrity.reading("its ranker"):
            learner, summary = _after(days, run, config, live, side_tables)
    except Damaged as damage:
        log.warning("The ranker is fitted afresh, since run %s is damaged: %s", live.id, damage)
        return None
    summary.learning = state.model_copy(update={"updates": updates + (days > 0)})
    return learner, summary


def _after(
    days: int, run: Run, config: Config, live: Run, side_tables: SideTables
) -> tuple[Learner, RankerSummary]:
    before, stored = live.manifest.ranker, stored_ranker.load(live)
    assert before and stored and live.manifest.date
    (ranker, ensemble), learner = stored, stored_ranker.load_learner(live)
    examples = _examples_since(days, run, config, live, ensemble, side_tables) if days else None
    if not examples:
        return learner, before.model_copy(update={"reason": "no new day has anything to learn"})
    reason = f"the config names it; updated with the {days} day(s) after {live.manifest.date}"
    summary = choice.judged(ranker, examples, config.ranker.name, reason)
    summary.importances, summary.cut_offs = before.importances, [live.manifest.date]
    fading = 0.5 ** (days / config.ranker.half_life_days)
    return learner.updated(examples, fading, config.model.seed), summary


def _examples_since(
    days: int, run: Run, config: Config, live: Run, ensemble: Ensemble, side_tables: SideTables
) -> Examples | None:
    assert live.manifest.date
    data, cut_off = steps.encoded(live), AtDay(day_number(live.manifest.date), days)
    # Users' vectors are joined and not broadcast, since a copy without some users has gaps.
    budget = replace(steps.budget(run), broadcast_bytes=0)
    how = config, side_tables, budget, ranker_examples.rows_that_fit(run, len(ensemble.sources))
    with (
        closing(cut_offs.events_of(run, config)) as events,
        cut_offs.labels_after(run, config, events, cut_off, data) as labels,
    ):
        return ranker_examples.of_ensemble(ensemble, data, labels, *how) if labels else None


def settings_hash(run: Run, config: Config) -> str:
    """A hash of what decides the features and the labels. A state is good only for the same."""
    sections = {"ratings", "model", "candidates"}
    given = config.model_dump(mode="json", include=sections, exclude_defaults=True)
    has_categories = bool(config.catalogue and config.catalogue.categories)
    has_impressions = run.manifest.impressions and bool(run.manifest.impressions.days)
    inputs = config.ranker.name, has_impressions, has_categories, config.recommend.exclude_seen
    given |= {"external": list(config.ranker.external)} if config.ranker.external else {}
    return hashlib.sha256(json.dumps([given, inputs], sort_keys=True).encode()).hexdigest()[:16]
