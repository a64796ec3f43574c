"""`TwoStage`: fits a ranker for each list that needs one, and the sources that they share."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import OpenEvents
from recsys_spark.dataset.histories import FIRST_DAY
from recsys_spark.dataset.splits import CutOff
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.storage.location import Location
from recsys_spark.ingest.cut_offs import DAYS_OF_EXAMPLES
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.spec import ModelSpec
from recsys_spark.runs.results import RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.two_stage import choice, limits, previous
from recsys_spark.two_stage.cut_offs import CutOffTrainer
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.labelling import RankedList
from recsys_spark.two_stage.list_ranker import Choice, ListRanker, without_ranker
from recsys_spark.two_stage.model import TwoStageModel
from recsys_spark.two_stage.online import AdaptiveBlend
from recsys_spark.two_stage.previous import PreviousNight
from recsys_spark.two_stage.rankers import Blend
from recsys_spark.two_stage.recent_examples import RecentExamples
from recsys_spark.two_stage.sources import Ensemble, fit_sources

log = logging.getLogger(__name__)

_FEWEST_USERS = 300  # `auto` does not try with fewer, since too few of them would have a hit


class Decision(NamedTuple):
    """What was decided for one list. Without a `model`, the main model alone orders it.

    The next night labels the candidates of `ensemble`, which has the sources on trial too, and
    adds them to `examples`.
    """

    summary: RankerSummary
    model: TwoStageModel | None = None
    ensemble: Ensemble | None = None
    examples: RecentExamples | None = None


@dataclass
class TwoStage:
    """The inputs of one night's training.

    Attributes:
        events: Gives the events that `data` was made from. It is called only if they are needed.
        cut_offs: Those that may be trained, from the latest back.
        folder: Where the sources are saved, if the engine cannot hold them.
        has_impressions: None without an impression log, and False if that is empty.
        live: The run whose examples and choices are taken over.
    """

    config: Config
    data: Dataset
    events: OpenEvents
    cut_offs: list[CutOff]
    workspace: Workspace
    folder: Location
    has_impressions: bool | None = None
    live: Run | None = None

    def fit(self, main: Model, lists: Mapping[str, RankedList]) -> dict[str, Decision]:
        """Fits the lists' rankers to recent examples, and then their sources to all of `data`."""
        rankers = {name: self._list_ranker(name, each) for name, each in lists.items()}
        for ranker in rankers.values():
            ranker.take_over(self.events)
        if not self.obstacle():
            self._train_cut_offs(main, {k: v for k, v in rankers.items() if v.needs_examples()})
        choices = {name: each.choose(self.obstacle()) for name, each in rankers.items()}
        return self._with_sources(main, rankers, choices)

    def obstacle(self) -> str | None:
        """Why no cut-off can be trained, if so."""
        users = self.data.users.size
        if self.config.ranker.name == "auto" and users < _FEWEST_USERS:
            return f"there are only {users} users, and it takes {_FEWEST_USERS}"
        if not self.cut_offs:
            return "the last day has over half of the events, so there is no past to learn from"
        return None

    def without_ranker(self, reason: str) -> RankerSummary:
        return without_ranker(self.config, reason)

    def _list_ranker(self, name: str, ranked: RankedList) -> ListRanker:
        data, settings = (
            self.data,
            previous.settings_hash(ranked.config, self.has_impressions, self.data.catalogue),
        )
        days = min(DAYS_OF_EXAMPLES, self.config.source.window_days or DAYS_OF_EXAMPLES)
        examples = RecentExamples(data.last_day - days + 1, data.last_day, ranked.most_rows(data))
        before = PreviousNight.for_list(self.live, name, settings, data)
        chosen = self.live.manifest.ranker_summary(name) if self.live else None
        return ListRanker(ranked, data, settings, examples, before, chosen)

    def _train_cut_offs(self, main: Model, rankers: Mapping[str, ListRanker]) -> None:
        examples = {name: each.examples for name, each in rankers.items()}
        if not any(each.lacks(cut_off) for each in examples.values() for cut_off in self.cut_offs):
            return
        # With tonight's automatic settings, the scores at a cut-off are on tonight's scale.
        spec, scratch = self.config.model.spec, self.workspace.scratch
        unset = (key for key in spec.tunable if getattr(spec, key) is None and key in main.summary)
        spec = spec.model_copy(update={key: main.summary[key] for key in unset})
        lists = {name: each.without_resting() for name, each in rankers.items()}
        assert scratch
        spec = limits.main_at_cut_offs(spec, self.data)
        events = self.events(FIRST_DAY, limits.share_at_cut_offs(self.data))
        progress, rows = self.workspace.progress, self.data.catalogue_rows
        catalogue = None if rows is None else InProcess().table(rows)
        trainer = CutOffTrainer(lists, examples, spec, events, scratch, progress, catalogue)
        trainer.fill(self.cut_offs)

    def _with_sources(
        self, main: Model, rankers: Mapping[str, ListRanker], choices: dict[str, Choice]
    ) -> dict[str, Decision]:
        """Trains each source that some ranker uses or has on trial, once."""
        earlier, main_name = {}, self.config.model.name
        if self.live and MAIN in choices and choices[MAIN].learner:
            earlier = previous.earlier_models(self.live, self.config, self.data, self.folder)
        specs: dict[str, dict[str, ModelSpec]] = {}
        for name, (summary, _, learner) in choices.items():
            own = rankers[name].ranked.sources
            if isinstance(learner, AdaptiveBlend):  # a source without weight may yet gain some
                summary.used = [main_name, *own, *(earlier if name == MAIN else ())]
            on_trial = set(own) - set(summary.dropped) if self.config.source.dated else set()
            specs[name] = {k: v for k, v in own.items() if k in {*summary.used, *on_trial}}
        every = {label: spec for own in specs.values() for label, spec in own.items()}
        trained = fit_sources(every, self.data, main, self.workspace, self.folder) | earlier
        features = item_features(self.data)
        results = {}
        for name, chosen in choices.items():
            labels = dict.fromkeys([main_name, *specs[name], *chosen.summary.used])
            ensemble = Ensemble(main, {k: trained.get(k, main) for k in labels}, features)
            chosen.summary.models = {k: trained[k].summary for k in labels if k in trained}
            model = _model(chosen, ensemble.select_sources(chosen.summary.used))
            results[name] = Decision(chosen.summary, model, ensemble, rankers[name].examples)
        return results


def _model(chosen: Choice, ensemble: Ensemble) -> TwoStageModel | None:
    summary, ranker, learner = chosen
    if not (ranker := learner.ranker(summary.used) if learner else ranker):
        return None
    if isinstance(ranker, Blend):
        summary.importances = choice.highest_first(dict(zip(*ranker, strict=True)))
    if summary.gain and (summary.gain.high or 0) < 0:
        first = next(iter(summary.ndcg))
        log.warning(
            "%s did worse than %s alone. Consider ranker.name: auto.", summary.chosen, first
        )
    return TwoStageModel(ensemble, ranker, summary, learner)
