"""`ListRanker`: one list's examples on a night, and the ranker that is fitted, updated or kept."""

import logging
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import OpenEvents
from recsys_spark.dataset.histories import to_date
from recsys_spark.dataset.splits import AtDay
from recsys_spark.models.content import is_plain_content
from recsys_spark.runs.results import LastNight, Learning, RankerSummary
from recsys_spark.two_stage import choice, online
from recsys_spark.two_stage.labelling import RankedList
from recsys_spark.two_stage.online import Learner
from recsys_spark.two_stage.previous import Labelled, PreviousNight, example_settings_hash
from recsys_spark.two_stage.rankers import Ranker
from recsys_spark.two_stage.recent_examples import RecentExamples
from recsys_spark.two_stage.sources import relative_costs

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    summary: RankerSummary
    ranker: Ranker | None = None
    learner: Learner | None = None


def without_ranker(config: Config, reason: str) -> RankerSummary:
    name, main = config.ranker.name, config.model.name
    if name != "auto":
        log.warning("%s is served without ranker.name: %s, since %s.", main, name, reason)
    return RankerSummary(name=name, chosen=main, reason=reason, used=[main])


@dataclass
class ListRanker:
    """Call `take_over`, add any cut-offs to `examples`, and then call `choose`.

    Attributes:
        settings: The hash that tonight's ranker is stored under.
        before: The live run, if it had the same settings.
        live_choice: What the live run chose under any settings. `auto` leans towards that.
    """

    ranked: RankedList
    data: Dataset
    settings: str
    examples: RecentExamples
    before: PreviousNight | None
    live_choice: RankerSummary | None
    _labelled: Labelled | None = None

    def take_over(self, events: OpenEvents) -> None:
        if not self.before:
            return
        # Examples that were made otherwise can update its learner, but don't mix with tonight's.
        is_alike = self.before.summary.example_settings == self._example_settings
        if is_alike:
            self.before.hand_on(self.examples)
        self._labelled = self.before.label(self.examples, self.ranked, events)
        if is_alike and self._labelled:
            self.examples.add(self._labelled.cut_off, self._labelled.examples)

    def needs_examples(self) -> bool:
        """Whether it is fitted afresh, and not just updated with the days since the live run."""
        return not self._learner

    def without_resting(self) -> RankedList:
        sources = {k: v for k, v in self.ranked.sources.items() if k not in self._resting}
        return self.ranked._replace(sources=sources)

    def choose(self, obstacle: str | None) -> Choice:
        """`obstacle` says why no cut-off could be trained, if so."""
        chosen = self._updated(self._learner) if self._learner else self._fitted(obstacle)
        summary = chosen.summary
        summary.settings, summary.example_settings = self.settings, self._example_settings
        summary.last_night = self._last_night
        summary.dropped = {
            label: day
            for label, day in (summary.dropped | self._resting).items()
            if label not in summary.used
        }
        return chosen

    @property
    def _last_night(self) -> LastNight | None:
        """A retry of the live run's night repeats what that run found."""
        if self.before and self.before.run.manifest.date == self._tonight:
            return self.before.summary.last_night
        return self._labelled.result if self._labelled else None

    @property
    def _tonight(self) -> date:
        return to_date(self.data.last_day)

    @property
    def _example_settings(self) -> str:
        return example_settings_hash(self.ranked.config)

    @cached_property
    def _resting(self) -> dict[str, date]:
        return self.before.resting() if self.before else {}

    @cached_property
    def _learner(self) -> Learner | None:
        """The live run's, unless new trees are due."""
        config, before = self.ranked.config, self.before
        if not (before and (learning := before.summary.learning)):
            return None
        is_due = learning.through < self._tonight and learning.updates >= config.ranker.refit_nights
        if config.ranker.name == "gbdt_ftrl" and (is_due or not self._has_sources(before)):
            return None
        return before.learner()

    def _has_sources(self, before: PreviousNight) -> bool:
        return set(before.summary.used) <= {self.ranked.config.model.name, *self.ranked.sources}

    def _updated(self, learner: Learner) -> Choice:
        assert self.before and self.before.summary.learning
        learning = self.before.summary.learning
        config, days = self.ranked.config, self.before.days_since(learning.through)
        summary = self.before.summary.model_copy(deep=True)
        summary.reason, summary.dropped = "no new day has anything to learn", {}
        if self._labelled and (examples := self._labelled.examples):
            decay = 0.5 ** (days / config.ranker.half_life_days)
            served = learner.ranker(summary.used)
            learner = learner.updated(examples, decay, config.model.seed)
            reason = (
                f"the config names it; updated with the {self._labelled.cut_off.horizon} day(s) "
                f"after {learning.through}"
            )
            summary = choice.measured(served, summary, examples, reason)
            summary.cut_offs = [learning.through]
        summary.learning = Learning(through=self._tonight, updates=learning.updates + (days > 0))
        summary.fitted_on = self._tonight
        return Choice(summary, learner=learner)

    def _fitted(self, obstacle: str | None) -> Choice:
        """With too few labels it keeps the live ranker, or else `auto` picks one source."""
        config, tried = self.ranked.config, self.without_resting().sources
        name, seed, learns = config.ranker.name, config.model.seed, config.ranker_learns_nightly
        examples = self.examples.joined([config.model.name, *tried])
        users, fewest = (
            choice.users_with_hits(examples) if examples else 0,
            choice.FEWEST_USERS[name],
        )
        if examples and users >= fewest:
            costs = None if learns and name == "blend" else relative_costs(tried, self.data)
            content = [label for label, spec in tried.items() if is_plain_content(spec)]
            ranker, summary, useful = choice.choose(
                examples, name, self.live_choice, seed, costs, content
            )
            # On little data a source takes weeks to come back, so one that may help stays on trial.
            kept = summary.used if self.examples.share_of_enough() >= 1 else useful
            summary.dropped = {k: self._tonight for k in examples.sources[1:] if k not in kept}
        else:
            why = (
                obstacle or f"only {users} users went on to like a candidate, and it takes {fewest}"
            )
            if kept_ranker := self._kept(why):
                return kept_ranker
            if not (examples and name == "auto" and users >= choice.FEWEST_FOR_A_SOURCE):
                return Choice(without_ranker(config, why))
            ranker, summary = choice.best_source(examples, why)
        days = (each.last_day for each in self.examples.found if isinstance(each, AtDay))
        summary.cut_offs = list(map(to_date, days))
        summary.fitted_on = self._tonight if ranker else None
        if not (ranker and learns):
            return Choice(summary, ranker)
        summary.learning = Learning(through=self._tonight, updates=0)
        learner = online.started(ranker, examples.select_sources(summary.used), seed)
        return Choice(summary, learner=learner)

    def _kept(self, why: str) -> Choice | None:
        if not (self.before and self._has_sources(self.before)):
            return None
        if not (ranker := self.before.ranker()):
            return None
        reason = f"{why}, so the ranker of {self.before.summary.fitted_on} is kept"
        changes: dict[str, object] = {"reason": reason, "learning": None, "dropped": {}}
        return Choice(self.before.summary.model_copy(update=changes, deep=True), ranker)
