"""Trains each model on a split's training part, and stores its lists as `lists/<label>`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.evaluation.metrics import rating_metrics
from recsys_spark.models.base import WarmStart
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.recommend.external import store_external
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.storing import store_one_list
from recsys_spark.runs import models
from recsys_spark.runs.datasets import GROUPS_TABLE
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.stages import DECLARED
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.model import load_recommender
from recsys_spark.two_stage.stage import train_rankers


def lists_to_measure(config: Config) -> Recommend:
    settings, cap = config.recommend, config.recommend.max_per_category
    served_cap = cap and cap.model_copy(update={"within": cap.within or settings.k})
    return settings.without_exploring(k=max(config.evaluate.k), max_per_category=served_cap)


def to_measure(config: Config) -> Config:
    """The config with only its main list, which is as long as the metrics need."""
    return config.model_copy(update={"recommend": lists_to_measure(config), "lists": {}})


@dataclass
class ModelComparison:
    """Each outcome has any rating errors. The caller measures the lists.

    Over the nights of a replay, a ranker's last night takes the place of the live run.
    """

    config: Config
    progress: Progress
    earlier: dict[str, Run] = field(default_factory=dict)  # by label
    archive: Location | None = None  # for the tables that the next night reads

    def every_one(self, run: Run, holdout: Holdout) -> Iterator[tuple[str, Outcome]]:
        config = self.config
        for name in config.evaluate.rankers(config.ranker.name):
            settings = config.ranker.model_copy(update={"name": name})
            yield (
                name,
                self.as_served(run, holdout, name, config.model_copy(update={"ranker": settings})),
            )
        for label, model in config.compared_models().items():
            try:
                yield label, self.alone(run, holdout, label, model.spec)
            except ConfigError as error:
                raise ConfigError(f"{label}: {error} evaluate.models can leave it out.") from None
            models.remove_labelled(run)
        for label in config.evaluate.lists:
            yield label, self._external(run, holdout, label)

    def as_served(
        self,
        run: Run,
        holdout: Holdout,
        label: str,
        config: Config,
        spec: ModelSpec | None = None,
        start: WarmStart | None = None,
    ) -> Outcome:
        """Trains the main model, or `spec` in its place, and then the ranker of `config`."""
        seconds: dict[str, float] = {}
        without_carousels = config.model_copy(update={"lists": {}})
        with self.progress.timing(f"train {label}", seconds, "train"):
            models.train(
                run, holdout.data, None, spec or config.model.spec, self.progress, start=start
            )
            train_rankers(
                run,
                holdout.data,
                without_carousels,
                self.progress,
                self.earlier.get(label),
            )
        with self.progress.timing(f"recommend {label}", seconds, "recommend"):
            recommender = load_recommender(run, holdout.data, without_carousels)
            run.manifest.counts |= self._store_lists(run, holdout, label, recommender)
        self.remember(run, label)
        summary, errors = run.manifest.model, rating_metrics(run, config, None, holdout)
        return Outcome(
            settings=summary, ranker=run.manifest.ranker, seconds=seconds, metrics=errors
        )

    def remember(self, run: Run, label: str) -> None:
        """Copies what the next night takes over, since the next model overwrites it."""
        if not self.archive:
            return
        self.earlier[label] = copy = Run(self.archive / label, run.manifest.model_copy(deep=True))
        copy.folder.delete()
        for name in filter(
            run.has, (GROUPS_TABLE, *DECLARED["encode"].tables, *DECLARED["train"].tables)
        ):
            (run.folder / name).copy_to(copy.folder / name)

    def alone(self, run: Run, holdout: Holdout, label: str, spec: ModelSpec) -> Outcome:
        seconds: dict[str, float] = {}
        with self.progress.timing(f"train {label}", seconds, "train"):
            summary = models.train(run, holdout.data, label, spec, self.progress)
        with self.progress.timing(f"recommend {label}", seconds, "recommend"):
            model = models.load(run, holdout.data.engine, label)
            counts = self._store_lists(run, holdout, label, Recommender(holdout.data, model))
        run.manifest.counts["lists"] = counts["lists"]
        errors = rating_metrics(run, self.config, label, holdout)
        return Outcome(settings=summary, seconds=seconds, metrics=errors)

    def _store_lists(
        self, run: Run, holdout: Holdout, label: str, recommender: Recommender
    ) -> dict[str, int]:
        settings = lists_to_measure(self.config)
        return store_one_list(run, f"lists/{label}", recommender, settings, holdout.side_tables)

    def _external(self, run: Run, holdout: Holdout, label: str) -> Outcome:
        table, key = self.config.evaluate.lists[label], f"evaluate.lists.{label}"
        config, tables = to_measure(self.config), holdout.side_tables
        theirs = store_external(
            run, f"tests/@{label}", config, MAIN, table, key, tables, holdout.data
        )
        theirs = run.write(f"lists/{label}", theirs)
        if not holdout.pairs.join(from_frame(theirs), "user", "semi").collect(1):
            raise ConfigError(f"{key} has a list for no test user. Check that the ids match.")
        return Outcome(settings={}, seconds={}, metrics={})
