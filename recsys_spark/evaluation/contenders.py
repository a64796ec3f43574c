"""Trains each contender on a split's training part, and stores its lists as `lists/<label>`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config, Recommend
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.evaluation.measuring import rating_metrics
from recsys_spark.models.base import WarmStart
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.stages import DECLARED
from recsys_spark.runs.store import Run
from recsys_spark.stages import external_lists, lists, models, ranker, steps, stored_ranker
from recsys_spark.stages.ranker_examples import Memo


def lists_to_measure(config: Config) -> Recommend:
    settings, cap = config.recommend, config.recommend.max_per_category
    served_cap = cap and cap.model_copy(update={"within": cap.within or settings.k})
    return settings.without_exploring(k=max(config.evaluate.k), max_per_category=served_cap)


def to_measure(config: Config) -> Config:
    """The config with only its main list, which is as long as the metrics need."""
    return config.model_copy(update={"recommend": lists_to_measure(config), "lists": {}})


@dataclass
class Contenders:
    """Each outcome has any rating errors. The caller measures the lists.

    Over the nights of a replay, a ranker remembers its examples, and its last night takes the
    place of the live run.
    """

    config: Config
    progress: Progress
    earlier: dict[str, Run] = field(default_factory=dict)  # by label
    archive: Location | None = None  # for the tables that the next night goes on from
    memo: Memo = field(default_factory=dict)

    def every_one(self, run: Run, holdout: Holdout) -> Iterator[tuple[str, Outcome]]:
        config = self.config
        for name in config.evaluate.rankers(config.ranker.name):
            settings = config.ranker.model_copy(update={"name": name})
            yield (
                name,
                self.as_served(run, holdout, name, config.model_copy(update={"ranker": settings})),
            )
        for label, model in config.contenders().items():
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
        with self.progress.timing(f"train {label}", seconds, "train"):
            models.train(run, None, spec or config.model.spec, self.progress, start=start)
            ranker.train(run, config, self.progress, self.earlier.get(label), self.memo)
        with self.progress.timing(f"recommend {label}", seconds, "recommend"):
            how = holdout.side_tables, {MAIN: f"lists/{label}"}
            made = lists.store(run, to_measure(config), *how, with_fallbacks=False)
            run.manifest.counts |= made[MAIN].counts
        self._remember(run, label)
        summary, errors = run.manifest.model, rating_metrics(run, config, None, holdout)
        return Outcome(
            settings=summary, ranker=run.manifest.ranker, seconds=seconds, metrics=errors
        )

    def _remember(self, run: Run, label: str) -> None:
        """Copies what a ranker goes on from, since the next contender will overwrite it."""
        if not self.archive:
            return
        self.earlier[label] = copy = Run(self.archive / label, run.manifest.model_copy(deep=True))
        copy.folder.delete()
        if run.manifest.ranker and run.manifest.ranker.learning:
            for name in filter(run.has, (*DECLARED["encode"].tables, *DECLARED["train"].tables)):
                (run.folder / name).copy_to(copy.folder / name)
        else:
            copy.manifest.date = None  # it has no models to hand on
            if run.manifest.ranked_by:  # a night with too few labels keeps this ranker
                (run.folder / stored_ranker.FOLDER).copy_to(copy.folder / stored_ranker.FOLDER)

    def alone(self, run: Run, holdout: Holdout, label: str, spec: ModelSpec) -> Outcome:
        seconds: dict[str, float] = {}
        with self.progress.timing(f"train {label}", seconds, "train"):
            summary = models.train(run, label, spec, self.progress)
        with self.progress.timing(f"recommend {label}", seconds, "recommend"):
            trained = steps.encoded(run), models.load(run, label)
            how = lists_to_measure(self.config), holdout.side_tables
            counts = steps.store_lists(run, f"lists/{label}", *trained, *how)
        run.manifest.counts["lists"] = counts["lists"]
        errors = rating_metrics(run, self.config, label, holdout)
        return Outcome(settings=summary, seconds=seconds, metrics=errors)

    def _external(self, run: Run, holdout: Holdout, label: str) -> Outcome:
        table, key = self.config.evaluate.lists[label], f"evaluate.lists.{label}"
        how = to_measure(self.config), MAIN, table, key, holdout.side_tables, steps.encoded(run)
        theirs = run.write(f"lists/{label}", external_lists.store(run, f"tests/@{label}", *how))
        if theirs.join(holdout.pairs, "user", "left_semi").isEmpty():
            raise ConfigError(f"{key} has a list for no test user. Check that the ids match.")
        return Outcome(settings={}, seconds={}, metrics={})
