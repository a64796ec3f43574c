"""What a night takes over from the live run: its updated or kept ranker, and its ALS models.

To update a ranker, no cut-off has to be trained. The live run holds its models as they were on its
date, and tonight's events only label their candidates. A run's state has learned from the days up
to its own date, and never changes. So after a retry or a rollback too, each day is applied once.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from datetime import date

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.events import Events
from recsys_spark.dataset.histories import to_date
from recsys_spark.dataset.splits import AtDay
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged, InputError
from recsys_spark.models.base import Model, Summary
from recsys_spark.models.factors import FactorModel
from recsys_spark.runs import integrity, models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.results import Learning, RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.two_stage import choice
from recsys_spark.two_stage.cut_offs import RankedList, label_candidates
from recsys_spark.two_stage.model import SOURCES, load_learner, load_ranker, load_two_stage
from recsys_spark.two_stage.online import Learner
from recsys_spark.two_stage.rankers import Ranker
from recsys_spark.two_stage.sources import save_source

log = logging.getLogger(__name__)

_MOST_DAYS = 31  # after a longer pause, the live run's models say little about tonight's
_TRAINED_ON = "trained_on"  # a key of an earlier model's summary


def settings_hash(config: Config, has_impressions: bool | None) -> str:
    """A hash of what decides the features and the labels. A state is good only for the same."""
    sections = {"ratings", "model", "candidates"}
    given = config.model_dump(mode="json", include=sections, exclude_defaults=True)
    has_categories = bool(config.catalogue and config.catalogue.categories)
    inputs = config.ranker.name, has_impressions, has_categories, config.recommend.exclude_seen
    given |= {"external": list(config.ranker.external)} if config.ranker.external else {}
    return hashlib.sha256(json.dumps([given, inputs], sort_keys=True).encode()).hexdigest()[:16]


def updated_learner(
    live: Run, state: Learning, ranked: RankedList, engine: Engine, events: Callable[[], Events]
) -> tuple[Learner, RankerSummary] | None:
    """Updates the live run's learner up to tonight's `state`, if that is sound."""
    before, config = live.manifest.ranker, ranked.config
    if not (before and before.learning and before.learning.settings == state.settings):
        return None
    days, updates = (state.through - before.learning.through).days, before.learning.updates
    if not 0 <= days <= _MOST_DAYS:
        return None
    is_due = days > 0 and updates >= config.ranker.refit_nights
    if config.ranker.name == "gbdt_ftrl" and (is_due or not _has_sources(ranked, before)):
        return None
    try:
        with integrity.reading("its ranker"):
            learner, summary = _after(days, live, ranked, engine, events)
    except Damaged as damage:
        log.warning("The ranker is fitted afresh, since run %s is damaged: %s", live.id, damage)
        return None
    summary.learning = state.model_copy(update={"updates": updates + (days > 0)})
    summary.fitted_on, summary.settings = state.through, state.settings
    return learner, summary


def _after(
    days: int, live: Run, ranked: RankedList, engine: Engine, events: Callable[[], Events]
) -> tuple[Learner, RankerSummary]:
    model, config = load_two_stage(live, models.load(live, engine)), ranked.config
    assert model and live.manifest.date
    learner, data, examples = load_learner(live.folder), open_dataset(live, engine), None
    if days and (labels := events().labels_after(AtDay(data.last_day, days), data)):
        examples = label_candidates(model.ensemble, data, labels, ranked)
    if not examples:
        return learner, model.summary.model_copy(
            update={"reason": "no new day has anything to learn"}
        )
    reason = f"the config names it; updated with the {days} day(s) after {live.manifest.date}"
    summary = choice.judged(model.ranker, examples, config.ranker.name, reason)
    summary.importances, summary.cut_offs = model.summary.importances, [live.manifest.date]
    decay = 0.5 ** (days / config.ranker.half_life_days)
    return learner.updated(examples, decay, config.model.seed), summary


def kept_ranker(
    live: Run, state: Learning, ranked: RankedList, why: str
) -> tuple[Ranker, RankerSummary] | None:
    """Returns the live ranker for a night with few labels, if it is recent and still fits."""
    if not ((before := live.manifest.ranker) and before.fitted_on):
        return None
    is_recent = 0 <= (state.through - before.fitted_on).days <= _MOST_DAYS
    if not (is_recent and before.settings == state.settings and _has_sources(ranked, before)):
        return None
    try:
        with integrity.reading("its ranker"):
            ranker = load_ranker(live.folder)
    except InputError as damage:
        log.warning("The ranker of run %s cannot be kept: %s", live.id, damage)
        return None
    reason = f"{why}, so the ranker of {before.fitted_on} is kept"
    return ranker, before.model_copy(update={"reason": reason, "learning": None}, deep=True)


def _has_sources(ranked: RankedList, before: RankerSummary) -> bool:
    return set(before.used) <= {ranked.config.model.name, *ranked.sources}


def earlier_models(live: Run, config: Config, data: Dataset, folder: Location) -> dict[str, Model]:
    """Saves, for each of `ranker.earlier_days`, the oldest model of at most that age."""
    tonight, kept = to_date(data.last_day), dict[str, Model]()
    if not (live.manifest.date and live.manifest.date <= tonight):
        return kept
    ages = {
        place: ((tonight - date.fromisoformat(summary[_TRAINED_ON])).days, summary)
        for place, summary in _held_by(live).items()
        if (summary["name"], summary["feedback"]) == (config.model.name, "implicit")
    }
    for label, days in config.earlier_models.items():
        if young := [place for place, (age, _) in ages.items() if 0 < age <= days]:
            place = max(young, key=lambda each: ages[each][0])
            try:
                kept[label] = _copy(live, place, ages[place][1], data, folder / label)
            except Damaged as damage:
                log.warning("%s is left out, since in run %s %s.", label, live.id, damage)
    return kept


def _held_by(live: Run) -> dict[str, Summary]:
    """Returns the summaries of its main model and of its earlier ones, by their folders."""
    main = {key: value for key, value in live.manifest.model.items() if key != "losses"}
    others = live.manifest.ranker.models if live.manifest.ranker else {}
    earlier = {f"{SOURCES}/{k}": each for k, each in others.items() if _TRAINED_ON in each}
    return {"model": main | {_TRAINED_ON: str(live.manifest.date)}} | earlier


def _copy(live: Run, place: str, summary: Summary, data: Dataset, folder: Location) -> Model:
    """Gives the vectors tonight's indices, and drops those of ids that tonight's run lacks."""

    def renumbered(vectors: Table, name: str, tonight: IdMap) -> Table:
        by_id = vectors.join(live.table(name, data.engine), "index").drop("index")
        return by_id.join(tonight.table, "id").select("index", "features")

    with integrity.reading(f"{place}/"):
        model = FactorModel.load(data.engine, live.folder / place, summary)
        users = renumbered(model.user_embeddings, "users", data.users)
        save_source(
            FactorModel(users, renumbered(model.item_embeddings, "items", data.items), summary),
            folder,
        )
    return FactorModel.load(data.engine, folder, summary)
