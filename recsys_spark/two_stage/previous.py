"""What a night takes over from the live run: examples, a ranker's state, and earlier ALS models.

The live run is itself a cut-off. It holds its models and histories as they were on its date, so
its candidates and features can be made again for exactly those users who have come back since. A
run never changes, so after a retry or a rollback too, each day's labels are used once.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from recsys_spark.config.schema import Config
from recsys_spark.dataset.content import CATEGORIES, LABELS, NUMBER, RELEASED
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.events import Events, OpenEvents
from recsys_spark.dataset.histories import day_number, to_date
from recsys_spark.dataset.splits import AtDay
from recsys_spark.engine.base import Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged
from recsys_spark.ingest.cut_offs import LONGEST_HORIZON
from recsys_spark.masking import masked
from recsys_spark.models.base import Model, Summary
from recsys_spark.models.factors import FactorModel
from recsys_spark.runs import integrity, models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.results import LastNight, RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.two_stage import choice
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.item_features import latest_time
from recsys_spark.two_stage.labelling import RankedList, label_candidates
from recsys_spark.two_stage.model import (
    EXAMPLES,
    SOURCES,
    load_ensemble,
    load_learner,
    load_ranker,
    own_folder,
)
from recsys_spark.two_stage.online import Learner
from recsys_spark.two_stage.rankers import Ranker
from recsys_spark.two_stage.recent_examples import RecentExamples
from recsys_spark.two_stage.sources import save_source

log = logging.getLogger(__name__)

_MOST_DAYS = 31  # after a longer pause, the live run's ranker says little about tonight's models
_DAYS_OF_REST = 14  # of a dropped source
_NIGHTS_TO_REPLACE = 3  # a night adds at most this fraction of the examples
_LONGEST_CAUSE = 500  # in characters, since Spark's have a stack trace
_TRAINED_ON = "trained_on"  # a key of an earlier model's summary


def settings_hash(config: Config, has_impressions: bool | None, content: Table | None) -> str:
    """A hash of what decides the features. A ranker and its state are good only for the same."""
    sections = {"ratings", "model", "candidates"}
    given = config.model_dump(mode="json", include=sections, exclude_defaults=True)
    columns = content.columns if content else []
    has_categories = CATEGORIES in columns
    attributes = [name for name in columns if name.startswith((LABELS, NUMBER, RELEASED))]
    if attributes or (columns and not has_categories):  # otherwise the hash is that of release 0.3
        given["catalogue"] = attributes
    if config.catalogue and config.catalogue.group:
        given["groups"] = config.catalogue.group, config.catalogue.order
    inputs = config.ranker.name, has_impressions, has_categories, config.recommend.exclude_seen
    given |= {"external": list(config.ranker.external)} if config.ranker.external else {}
    return _hash([given, inputs])


def example_settings_hash(config: Config) -> str:
    """A hash of what else decides the examples. They are handed on only under the same."""
    # Where the rows are read from may change every night.
    source = set(type(config.source).model_fields) - {"path", "table", "max_rejected_share"}
    filters = {"min_users_per_item", "min_items_per_user", "max_events_per_user_per_day"}
    parts = {"source": source, "filters": filters, "ranker": {"horizon_days"}}
    parts["catalogue"] = {"title", "keywords", "categories", "attributes", "released"}
    return _hash(config.model_dump(mode="json", include=parts))


def _hash(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


class Labelled(NamedTuple):
    """The live run as a cut-off. It has no examples and no result if no candidate was liked."""

    cut_off: AtDay
    examples: Examples | None
    result: LastNight | None


@dataclass(frozen=True)
class PreviousNight:
    """The live run's part in one list's ranker. Whatever is damaged there is passed over."""

    run: Run
    list_name: str
    summary: RankerSummary  # it has tonight's settings
    tonight: Dataset

    @classmethod
    def for_list(
        cls, live: Run | None, name: str, settings: str, tonight: Dataset
    ) -> "PreviousNight | None":
        """Returns None if the live run had other settings for that list."""
        summary = live.manifest.ranker_summary(name) if live else None
        if live and summary and summary.settings == settings:
            return cls(live, name, summary, tonight)
        return None

    def days_since(self, day: date | None) -> int:
        """The days up to tonight's date. It is negative for a later day, or for none."""
        return self.tonight.last_day - day_number(day) if day else -1

    def resting(self) -> dict[str, date]:
        """The sources that were dropped lately. A retry of the same night decides afresh."""
        dropped = self.summary.dropped.items()
        return {label: day for label, day in dropped if 0 < self.days_since(day) < _DAYS_OF_REST}

    def hand_on(self, recent: RecentExamples) -> None:
        """Adds its stored examples, but for those of users who have been erased or blocked."""
        with self._unless_damaged("its examples"):
            recent.load(self.run.folder / EXAMPLES / self.list_name, self.tonight.engine)
        recent.keep_users(self.tonight.histories)

    def label(
        self, recent: RecentExamples, ranked: RankedList, events: OpenEvents
    ) -> Labelled | None:
        """Labels its own candidates by the events since, as far as `recent` has room for them."""
        cut_off = self._as_cut_off(ranked.config)
        if not cut_off or cut_off.last_day + 1 < recent.first_day:
            return None
        since = events(cut_off.last_day)
        with self._unless_damaged("its models"):
            examples = self._examples(cut_off, recent, ranked, since)
            result = self._judged(cut_off, examples) if examples else None
            return Labelled(cut_off, examples, result)
        return None

    def _as_cut_off(self, config: Config) -> AtDay | None:
        """Returns None unless all the days of its labels have passed."""
        days = self.days_since(self.run.manifest.date)
        horizon = min(days, LONGEST_HORIZON)
        if config.ranker.horizon_days and not config.ranker_learns_nightly:
            horizon = config.ranker.horizon_days
        if config.source.dated and 0 < horizon <= days:
            return AtDay(self.tonight.last_day - days, horizon)
        return None

    def _examples(
        self, cut_off: AtDay, recent: RecentExamples, ranked: RankedList, events: Events
    ) -> Examples | None:
        data = open_dataset(self.run, self.tonight.engine)
        main = models.load(self.run, data.engine)
        ensemble = load_ensemble(self.run.folder, main, self.summary, self.list_name)
        share = 1 / _NIGHTS_TO_REPLACE if recent.share_of_enough() >= 1 else 1
        read_until = latest_time(ensemble.item_features, data)
        events = events.unread_as_next_day(cut_off.last_day, read_until)
        if not (labels := events.labels_after(cut_off, data, share)):
            return None
        return label_candidates(ensemble, data, labels, ranked, int(share * recent.most_rows))

    def _judged(self, cut_off: AtDay, examples: Examples) -> LastNight:
        is_ranked = self.summary.chosen != self.run.manifest.model["name"]
        ranker = load_ranker(self._folder) if is_ranked else None
        return LastNight(
            date=to_date(cut_off.last_day),
            days=cut_off.horizon,
            chosen=self.summary.chosen,
            users=len(examples.users),
            ndcg=choice.judged(ranker, self.summary, examples),
        )

    def learner(self) -> Learner | None:
        """The state of a ranker that is updated each night, if it is recent."""
        learning = self.summary.learning
        if learning and 0 <= self.days_since(learning.through) <= _MOST_DAYS:
            with self._unless_damaged("its ranker"):
                return load_learner(self._folder)
        return None

    def ranker(self) -> Ranker | None:
        """The ranker that a night with few labels can keep, if it is recent."""
        if 0 <= self.days_since(self.summary.fitted_on) <= _MOST_DAYS:
            with self._unless_damaged("its ranker"):
                return load_ranker(self._folder)
        return None

    @property
    def _folder(self) -> Location:
        return own_folder(self.run.folder, self.list_name)

    @contextmanager
    def _unless_damaged(self, what: str) -> Iterator[None]:
        try:
            with integrity.reading(what):
                yield
        except Damaged as damage:
            cause = masked(damage.__cause__ or "")[:_LONGEST_CAUSE]
            log.warning(
                "The ranker does without a part of run %s: %s. %s", self.run.id, damage, cause
            )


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
