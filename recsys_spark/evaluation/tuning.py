"""Tunes the configured model on a validation split, building its rating blocks only once."""

import time
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import count

from pyspark.sql import SparkSession

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Table
from recsys_spark.errors import ConfigError
from recsys_spark.evaluation import search
from recsys_spark.evaluation.by_group import as_groups
from recsys_spark.evaluation.holdout import Holdout, engine_for_metrics, hold_out
from recsys_spark.evaluation.metrics import error_metrics, ranking_metrics
from recsys_spark.evaluation.search import TrialSettings
from recsys_spark.models import base
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress, QuietProgress
from recsys_spark.recommend.predictions import predict
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stage import recommend
from recsys_spark.runs import models
from recsys_spark.runs.results import Estimate, Trial, Tuning, is_error
from recsys_spark.runs.store import Run, RunStore


def tune(spark: SparkSession, config: Config, day: date | None, progress: Progress) -> Tuning:
    if not config.recommend.is_ranked:
        raise ConfigError(
            "No model orders this list. To tune, drop recommend.only_seen or external."
        )
    config = config.model_copy(update={"lists": {}})
    run = RunStore(spark, config.output.path, "evaluations").begin(None)
    try:
        holdout = hold_out(run, config, day, progress, validation=True)
        with (
            progress.timing("tune", {}),
            models.workspace(run, QuietProgress()) as workspace,
            _largest(config).prepare(holdout.data, workspace) as fit,
        ):
            judge = _judge(run, holdout, config)
            trials = _Trials(config, fit, judge, progress).run()
    finally:
        run.folder.delete()
    best = min(trials, key=judge.cost)
    return Tuning(metric=judge.metric, validation=holdout.facts, trials=trials, best=best)


def _largest(config: Config) -> ModelSpec:
    """Returns the model with the largest sizes that the search may try, to prepare for them."""
    model = config.model.spec
    space = search.build_space(config.tune, model, {})
    most = {
        key: max(size, *(int(float(value)) for value in space[key].given()))
        for key, size in model.sizes().items()
        if key in space
    }
    return model.model_copy(update=most)


@dataclass(frozen=True)
class _Judge:
    """Scores a trained model on the validation split."""

    data: Dataset  # with the histories of validation users only
    pairs: Table
    wanted: Table  # on the engine that measures the lists
    config: Config
    side_tables: SideTables

    @property
    def metric(self) -> str:
        name = self.config.tune.metric or ("ndcg" if self.config.model.implicit else "rmse")
        return name if is_error(name) else f"{name}@{self.config.tune.k}"

    def cost(self, trial: Trial) -> float:
        return trial.score.value if is_error(self.metric) else -trial.score.value

    def score(self, model: base.Model) -> Estimate:
        if is_error(self.metric):
            with predict(self.data, model, self.pairs) as predicted:
                return error_metrics(predicted)[self.metric]
        settings = self.config.recommend.without_exploring(k=self.config.tune.k)
        with recommend(self.data, model, settings, self.side_tables) as made:
            lists = self.wanted.engine.table(as_groups(made.select("user", "items"), self.data))
            return ranking_metrics(lists, self.wanted, [settings.k])[self.metric]


def _judge(run: Run, holdout: Holdout, config: Config) -> _Judge:
    """Stores the validation users' rows, which every trial reads."""
    data, tables = holdout.data, holdout.side_tables
    wanted = run.save("tests/wanted", holdout.wanted())
    histories = run.save("tests/histories", data.histories.join(wanted, "user", "semi"))
    if tables.audience:
        tables = replace(tables, audience=tables.audience.join(wanted, "user", "semi"))
    wanted = run.table("tests/wanted", engine_for_metrics(run, holdout.facts, config.tune.k))
    return _Judge(replace(data, histories=histories), holdout.pairs, wanted, config, tables)


@dataclass
class _Trials:
    config: Config
    fit: base.FitModel
    judge: _Judge
    progress: Progress
    done: list[Trial] = field(default_factory=list)

    def run(self) -> list[Trial]:
        """Runs the search. The current config is the first trial, so the best is never worse."""
        tune, model = self.config.tune, self.config.model.spec
        centre = self._try(model).settings
        space = search.build_space(tune, model, centre)
        total, asked = search.trial_count(tune, space), count(1)

        def cost_of(changes: TrialSettings) -> float:
            changed = model.model_validate(model.model_dump() | centre | _rounded(changes))
            settings = {key: getattr(changed, key) for key in centre}
            same = (trial for trial in self.done if trial.settings == settings)
            trial = next(same, None) or self._try(changed)
            detail = f"{self.judge.metric} {trial.score.value:.4f}"
            self.progress.advanced("tune", next(asked), total, detail)
            return self.judge.cost(trial)

        search.search(tune, model, space, self.config.evaluate.seed, cost_of)
        return self.done

    def _try(self, settings: ModelSpec) -> Trial:
        started = time.monotonic()
        with self.fit(settings) as model:
            score = self.judge.score(model)
        used = model.summary | settings.model_dump(exclude_none=True)  # with the automatic ones
        chosen = {key: used[key] for key in settings.tunable_keys()}
        seconds = round(time.monotonic() - started, 2)
        self.done.append(Trial(settings=chosen, score=score, seconds=seconds))
        return self.done[-1]


def _rounded(settings: TrialSettings) -> TrialSettings:
    """Rounds to three digits before the trial, so the overlay is readable and exact."""
    return {
        key: float(f"{value:.3g}") if isinstance(value, float) else value
        for key, value in settings.items()
    }
