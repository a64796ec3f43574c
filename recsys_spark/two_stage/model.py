"""`TwoStageModel`: trained sources, and the ranker that orders their candidates.

In a run's folder it has these files:

    ranker/ranker.json   the blend or the trees
    ranker/state.json    the learner's state, if the ranker is updated from night to night
    ranker/items/        the items' features
    candidates/<label>/  each source besides the main model, also those that are only on trial
    examples/<list>/     what the ranker was fitted to

A carousel with a ranker of its own has its ranker/ in carousel_rankers/<name>/, and shares the
sources. In runs of release 0.3 it has its own candidates/ there too.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged
from recsys_spark.models.base import Model
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stage import NO_SIDE_TABLES, recommend
from recsys_spark.runs import models
from recsys_spark.runs.results import RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.two_stage import online, rankers
from recsys_spark.two_stage.online import Learner
from recsys_spark.two_stage.rankers import Ranker
from recsys_spark.two_stage.sources import Ensemble, save_source

T = TypeVar("T")

RANKER, SOURCES, CAROUSEL_RANKERS, EXAMPLES = "ranker", "candidates", "carousel_rankers", "examples"


@dataclass(frozen=True)
class TwoStageModel:
    """`training.TwoStage` fits it."""

    ensemble: Ensemble
    ranker: Ranker
    summary: RankerSummary
    learner: Learner | None = None  # what the next night updates, if it does

    def recommend(
        self, data: Dataset, settings: Recommend, side_tables: SideTables = NO_SIDE_TABLES
    ) -> AbstractContextManager[Table]:
        """Yields a list for every user of `data`, under the rules of `settings`."""
        return recommend(data, self.ensemble.main, settings, side_tables, self)

    def second_stage(
        self, data: Dataset, eligible: pa.Array, name: str, cache: Cache
    ) -> SecondStage:
        """As `Reranker` describes."""
        sent, labels = self.ensemble.share(data, eligible, cache, name), list(self.ensemble.sources)
        codes = list(
            map(ListSource.names(self.ensemble.main.summary["name"], labels).index, labels)
        )
        credit = rankers.Credit(codes, [self.summary.source_weights.get(k, 1.0) for k in labels])
        rank = partial(rankers.ranked_lists, self.ranker, sent.sources, sent.context, credit)
        return SecondStage(labels, sent.with_embeddings, rank)

    @property
    def ranks_new_items(self) -> bool:
        return self.summary.ranks_new_items

    def folding_in(self, data: Dataset) -> "TwoStageModel":
        """Returns the model for histories that are not among those of `data`, which it knows."""
        return replace(self, ensemble=self.ensemble.folding_in(data))

    def save(self, folder: Location, list_name: str = MAIN) -> None:
        """Saves all but the main model and the summary in a run's folder."""
        save_ensemble(self.ensemble, folder, list_name)
        self.save_ranker(folder, list_name)

    def save_ranker(self, folder: Location, list_name: str) -> None:
        own = own_folder(folder, list_name) / RANKER
        (own / "ranker.json").write_text(rankers.as_text(self.ranker))
        if self.learner:
            (own / "state.json").write_text(online.as_text(self.learner))

    @classmethod
    def load(
        cls, folder: Location, main: Model, summary: RankerSummary, list_name: str = MAIN
    ) -> "TwoStageModel":
        """Opens what `save` wrote, on the engine of `main`. `load_learner` reads the learner."""
        ensemble = load_ensemble(folder, main, summary, list_name).select_sources(summary.used)
        return cls(ensemble, load_ranker(own_folder(folder, list_name)), summary)


def save_ensemble(ensemble: Ensemble, folder: Location, list_name: str) -> None:
    for label, model in ensemble.sources.items():
        if model is not ensemble.main:
            save_source(model, folder / SOURCES / label)
    InProcess().table(ensemble.item_features).save(own_folder(folder, list_name) / RANKER / "items")


def load_ensemble(
    folder: Location, main: Model, summary: RankerSummary, list_name: str
) -> Ensemble:
    """Opens every source that was saved for that list, with the main model first."""
    own, engine = own_folder(folder, list_name), main.item_embeddings.engine
    sources = own / SOURCES if (own / SOURCES).exists() else folder / SOURCES
    known = {main.summary["name"]: main} | {
        label: spec_class(each).load(engine, sources / label, each)
        for label, each in summary.models.items()
    }
    return Ensemble(main, known, engine.read(own / RANKER / "items").collect().sort_by("index"))


def load_recommender(run: Run, data: Dataset, config: Config) -> Recommender:
    """Opens the run's main model, and the ranker of each of the config's lists that has one."""
    main = models.load(run, data.engine)
    owners = {
        name: config.ranker_owner(name)
        for name, each in config.served_lists().items()
        if each.is_ranked
    }
    loaded = {owner: load_two_stage(run, main, owner) for owner in set(owners.values())}
    found = {name: model for name, owner in owners.items() if (model := loaded[owner])}
    return Recommender(data, main, found)


def load_two_stage(run: Run, main: Model, list_name: str = MAIN) -> TwoStageModel | None:
    """Returns None if the main model alone orders that list."""
    own = run.manifest.carousel_rankers.get(list_name)
    summary = own or run.manifest.ranker
    if not summary or summary.chosen == main.summary["name"]:
        return None
    return TwoStageModel.load(run.folder, main, summary, list_name if own else MAIN)


def load_ranker(folder: Location) -> Ranker:
    return _parsed(folder, "ranker.json", rankers.parse)


def load_learner(folder: Location) -> Learner:
    return _parsed(folder, "state.json", online.parse)


def own_folder(folder: Location, list_name: str) -> Location:
    return folder if list_name == MAIN else folder / CAROUSEL_RANKERS / list_name


def _parsed(folder: Location, name: str, parse: Callable[[str], T]) -> T:
    try:
        return parse((folder / RANKER / name).read_text())
    except (ValueError, KeyError, TypeError):
        raise Damaged(
            f"{RANKER}/{name} of run {folder.name} cannot be read. Start a new `run`."
        ) from None
