"""`TwoStage`: fits a ranker for each list that needs one, and the sources that they share."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import Events
from recsys_spark.dataset.histories import to_date
from recsys_spark.dataset.splits import AtDay, CutOff
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.spec import ModelSpec
from recsys_spark.runs.results import Learning, RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.two_stage import choice, online, previous
from recsys_spark.two_stage.cut_offs import Memo, RankedList, gather_examples
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.model import TwoStageModel
from recsys_spark.two_stage.online import AdaptiveBlend, Learner
from recsys_spark.two_stage.rankers import Blend, Ranker
from recsys_spark.two_stage.sources import Ensemble, check_fits, fit_sources

log = logging.getLogger(__name__)

_FEWEST_USERS = 300  # `auto` does not try with fewer, since too few of them would have a hit


class Decision(NamedTuple):
    """What was decided for one list. Without a `model`, the main model alone orders it."""

    summary: RankerSummary
    model: TwoStageModel | None = None


class _Choice(NamedTuple):
    summary: RankerSummary
    ranker: Ranker | None = None
    learner: Learner | None = None


@dataclass
class TwoStage:
    """The inputs of one night's training.

    Attributes:
        events: Gives the events that `data` was made from. It is called only if they are needed.
        cut_offs: Those that may be used, from the latest back.
        folder: Where the sources are saved, if the engine cannot hold them.
        has_impressions: None without an impression log, and False if that is empty.
        live: The run whose choice the main list leans towards, or whose ranker it updates.
    """

    config: Config
    data: Dataset
    events: Callable[[], Events]
    cut_offs: list[CutOff]
    workspace: Workspace
    folder: Location
    has_impressions: bool | None = None
    live: Run | None = None
    memo: Memo = field(default_factory=dict)

    def fit(self, main: Model, lists: Mapping[str, RankedList]) -> dict[str, Decision]:
        """Fits the lists' rankers to the latest cut-offs, and then their sources to all of `data`.

        Raises:
            TooLarge: If the items of a model do not fit in one shared value.
        """
        check_fits({self.config.model.name: main}, self.data)
        choices = {MAIN: updated} if (updated := self._updated(lists.get(MAIN))) else {}
        fresh = {name: each for name, each in lists.items() if name not in choices}
        for name, found in self._examples(main, fresh).items():
            choices[name] = self._choose(lists[name], found, self.live if name == MAIN else None)
        return self._with_sources(main, lists, choices)

    def obstacle(self) -> str | None:
        """Why no examples can be made, if so."""
        users = self.data.users.size
        if self.config.ranker.name == "auto" and users < _FEWEST_USERS:
            return f"there are only {users} users, and it takes {_FEWEST_USERS}"
        if not self.cut_offs:
            return "the last day has over half of the events, so there is no past to learn from"
        return None

    def without_ranker(self, reason: str) -> RankerSummary:
        name, main = self.config.ranker.name, self.config.model.name
        if name != "auto":
            log.warning("%s is served without ranker.name: %s, since %s.", main, name, reason)
        return RankerSummary(name=name, chosen=main, reason=reason, used=[main])

    def _state(self, ranked: RankedList) -> Learning:
        settings = previous.settings_hash(ranked.config, self.has_impressions)
        return Learning(through=to_date(self.data.last_day), updates=0, settings=settings)

    def _updated(self, ranked: RankedList | None) -> _Choice | None:
        if not (ranked and self.live):
            return None
        found = previous.updated_learner(
            self.live, self._state(ranked), ranked, self.data.engine, self.events
        )
        return _Choice(found[1], learner=found[0]) if found else None

    def _examples(
        self, main: Model, lists: Mapping[str, RankedList]
    ) -> dict[str, dict[CutOff, Examples]]:
        if self.obstacle() or not lists:
            return {name: {} for name in lists}
        # With tonight's automatic settings, the scores at a cut-off are on tonight's scale.
        spec = self.config.model.spec
        unset = (key for key in spec.tunable if getattr(spec, key) is None and key in main.summary)
        spec = spec.model_copy(update={key: main.summary[key] for key in unset})
        return gather_examples(lists, spec, self.events(), self.cut_offs, self.workspace, self.memo)

    def _choose(
        self, ranked: RankedList, found: dict[CutOff, Examples], live: Run | None
    ) -> _Choice:
        """With too few labels it keeps the live ranker, or else `auto` picks one source."""
        name, seed, state = self.config.ranker.name, self.config.model.seed, self._state(ranked)
        learns, examples = (
            self.config.ranker_learns_nightly,
            Examples.joined([*found.values()]) if found else None,
        )
        users, fewest = (
            choice.users_with_hits(examples) if examples else 0,
            choice.FEWEST_USERS[name],
        )
        if examples and users >= fewest:
            before = live.manifest.ranker if live else None
            ranker, summary = choice.choose(
                examples, name, before, seed, learns and name == "blend"
            )
        else:
            why = (
                self.obstacle()
                or f"only {users} users went on to like a candidate, and it takes {fewest}"
            )
            if live and (kept := previous.kept_ranker(live, state, ranked, why)):
                return _Choice(kept[1], kept[0])
            if not (examples and name == "auto" and users >= choice.FEWEST_FOR_A_SOURCE):
                return _Choice(self.without_ranker(why))
            ranker, summary = choice.best_source(examples, why)
        summary.cut_offs = [to_date(each.last_day) for each in found if isinstance(each, AtDay)]
        if ranker:
            summary.fitted_on, summary.settings = state.through, state.settings
        if not (ranker and learns):
            return _Choice(summary, ranker)
        summary.learning = state
        return _Choice(
            summary, learner=online.started(ranker, examples.select_sources(summary.used), seed)
        )

    def _with_sources(
        self, main: Model, lists: Mapping[str, RankedList], choices: dict[str, _Choice]
    ) -> dict[str, Decision]:
        """Trains each source that some ranker uses, once."""
        ranked = {name: each for name, each in choices.items() if each.ranker or each.learner}
        earlier, main_name = {}, self.config.model.name
        if self.live and MAIN in ranked:
            earlier = previous.earlier_models(self.live, self.config, self.data, self.folder)
        specs: dict[str, ModelSpec] = {}
        for name, (summary, _, learner) in ranked.items():
            if isinstance(learner, AdaptiveBlend):  # a source without weight may yet gain some
                summary.used = [main_name, *lists[name].sources, *(earlier if name == MAIN else ())]
            specs |= {
                label: spec for label, spec in lists[name].sources.items() if label in summary.used
            }
        trained = fit_sources(specs, self.data, main, self.workspace, self.folder) | earlier
        results = {name: Decision(each.summary) for name, each in choices.items()}
        if ranked:
            features = item_features(self.data, next(iter(lists.values())).filters.content)
        for name, chosen in ranked.items():
            sources = {label: trained.get(label, main) for label in chosen.summary.used}
            results[name] = Decision(
                chosen.summary, _model(chosen, Ensemble(main, sources, features))
            )
        return results


def _model(chosen: _Choice, ensemble: Ensemble) -> TwoStageModel:
    summary, ranker, learner = chosen
    ranker = learner.ranker(summary.used) if learner else ranker
    assert ranker
    if isinstance(ranker, Blend):
        summary.importances = choice.highest_first(dict(zip(*ranker, strict=True)))
    summary.models = {
        label: each.summary for label, each in ensemble.sources.items() if each is not ensemble.main
    }
    if summary.gain and (summary.gain.high or 0) < 0:
        first = next(iter(summary.ndcg))
        log.warning(
            "%s did worse than %s alone. Consider ranker.name: auto.", summary.chosen, first
        )
    return TwoStageModel(ensemble, ranker, summary, learner)
