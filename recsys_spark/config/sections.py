"""The top level of the config: its sections, and what follows from them.

docs/reference/settings.md is generated from the fields' descriptions by scripts/settings-page.
"""

from typing import Any

from pydantic import Field, field_serializer, field_validator, model_validator

from recsys_spark.config.evaluation import Evaluate, Tune
from recsys_spark.config.experiment import Experiment
from recsys_spark.config.fields import Label, Section
from recsys_spark.config.impressions import Impressions
from recsys_spark.config.inputs import Catalogue, Filters, InputTable, Source
from recsys_spark.config.model import MOST_CANDIDATE_SOURCES, ModelConfig, Ranker
from recsys_spark.config.publishing import Export, Gate, Monitoring, Output
from recsys_spark.config.ratings import Ratings
from recsys_spark.config.recommend import MAIN, MOST_CAROUSELS, Carousel, ListName, Recommend
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.models.deep import require_torch
from recsys_spark.recommend.rules.base import Rule
from recsys_spark.recommend.rules.registry import RULES

_USER_TABLES = "audience", "friends", "segments"


class Report(Section):
    """What each run's `report.html` shows."""

    show_user_ids: bool = False
    """Whether the report shows user ids. By default they are masked."""


class Sections(Section):
    """A job's sections. `schema.Config` adds the checks that span several of them."""

    source: Source
    """The behaviour log to learn from."""
    ratings: Ratings = Ratings()
    """How events become ratings."""
    filters: Filters = Filters()
    """What is removed before training."""
    catalogue: Catalogue | None = None
    """The items' titles and content. If unset, items are known only by their ids."""
    impressions: Impressions | None = None
    """The log of what users were shown, and of what they clicked."""
    model: ModelConfig = ModelConfig()
    """The model to train."""
    candidates: dict[Label, ModelConfig] = Field(default={}, max_length=MOST_CANDIDATE_SOURCES)
    """The ranker's sources besides `model`, as labels with whole `model` sections, as in `{hot:
    {name: trending, half_life_days: 1}}`. If empty, they depend on the data."""
    ranker: Ranker = Ranker()
    """How the candidates are ordered."""
    recommend: Recommend = Recommend()
    """Who gets a list, and what is in it."""
    lists: dict[ListName, Carousel] = Field(default={}, max_length=MOST_CAROUSELS)
    """Further carousels by name, as in `{again: {only_seen: true, k: 20}}`."""
    evaluate: Evaluate = Evaluate()
    """How models are evaluated."""
    tune: Tune = Tune()
    """How model settings are searched."""
    report: Report = Report()
    """What the report shows."""
    gate: Gate = Gate()
    """What holds a run back from being published."""
    output: Output
    """Where runs are stored."""
    export: Export = Export(json=None)
    """Where else the lists are written."""
    experiment: Experiment = Experiment()
    """An A/B test to serve or to analyse."""
    monitoring: Monitoring = Monitoring()
    """Where each run's figures are sent."""
    spark: dict[str, str] = {}
    """Spark settings by name, as in `{spark.driver.memory: 4g}`. ANSI mode is on unless you turn it
    off. With `spark.remote`, the job runs on that Spark Connect server."""

    def served_lists(self) -> dict[str, Recommend]:
        """The whole settings of the main list, and then of each carousel."""
        carousels = {name: each.over(self.recommend, name) for name, each in self.lists.items()}
        return {MAIN: self.recommend} | carousels

    def lists_left_out(self, name: str) -> tuple[str, ...]:
        return tuple(self.lists[name].leave_out) if name in self.lists else ()

    def ranker_owner(self, name: str) -> str:
        """Returns the list whose ranker this one uses: the first with the same `exclude_seen`."""
        ranked = {name: each for name, each in self.served_lists().items() if each.is_ranked}
        return next(
            first for first in ranked if ranked[first].exclude_seen == ranked[name].exclude_seen
        )

    def side_inputs(self) -> dict[str, InputTable]:
        """Returns the tables that shape the lists by config key, except for the catalogue."""
        tables: dict[str, InputTable | None] = {
            "filters.blocked_users": self.filters.blocked_users,
            "filters.blocked_items": self.filters.blocked_items,
            **{f"recommend.{key}": getattr(self.recommend, key) for key in _USER_TABLES},
            **{f"ranker.external.{key}": each for key, each in self.ranker.external.items()},
            **{f"experiment.{k}.lists": v.lists for k, v in self.experiment.strategies().items()},
        }
        for settings in self.served_lists().values():
            tables[settings.config_key("external")] = settings.external
        for rule, key, value in self.rules():
            tables |= rule.tables(key, value)
        return {key: table for key, table in tables.items() if table}

    def rules(self) -> list[tuple[Rule, str, Any]]:
        """Each value that some list gives a rule, with the rule and the config key."""
        found = {
            key: (rule, key, value)
            for settings in self.served_lists().values()
            for rule in RULES.values()
            for key, value in settings.rule_values(rule.key).items()
        }
        return list(found.values())

    def any_list_has(self, *settings: str) -> bool:
        return any(getattr(each, key) for each in self.served_lists().values() for key in settings)

    @property
    def baselines(self) -> list[str]:
        """The simple models that `evaluate` always includes."""
        return [*["trending"] * self.source.dated, *["repeat"] * self.predicts_repeats, "popular"]

    @property
    def predicts_repeats(self) -> bool:
        """Whether lists may hold a user's own items, and held-out events can show which to list."""
        if self.recommend.seen_behaviours:
            return True
        return self.source.dated and not self.recommend.exclude_seen

    @property
    def tracks_behaviours(self) -> bool:
        """Whether a run keeps each event's behaviours, and not only their weighted sum."""
        ratings = self.ratings
        return bool(ratings.target or ratings.learn_weights or self.any_list_has("seen_behaviours"))

    def compared_models(self) -> dict[str, ModelConfig]:
        """The single models that `evaluate` compares, by label, with the baselines last."""
        return self.evaluate.compared_models(self.model, self.baselines)

    @property
    def has_rankers(self) -> bool:
        """Whether a run or an evaluation trains a ranker."""
        return self.ranker.name != "none" or bool(self.evaluate.rankers("none"))

    @property
    def learns_from_catalogue(self) -> bool:
        reads_it = any(model.spec.reads_catalogue for model in self.trained_models())
        return bool(self.catalogue) and (self.has_rankers or reads_it)

    @property
    def ranker_learns_nightly(self) -> bool:
        """Whether each run updates the live run's ranker instead of retraining it."""
        return self.ranker.name in ("blend", "gbdt_ftrl") and self.source.dated

    @property
    def earlier_models(self) -> dict[str, int]:
        """The label of each earlier night's model that is a source, and its greatest age."""
        ages = self.ranker.earlier_days * (self.ranker.name == "blend")
        return {f"{self.model.name}_within_{days}_days": days for days in ages}

    def check_installed(self, evaluating: bool = False) -> None:
        """Raises a ConfigError if a model or a ranker needs a library that the driver lacks."""
        compared = self.compared_models().values() if evaluating else ()
        for model in (*self.trained_models(), *compared):
            model.spec.check_installed()
        if "wide_deep" in (self.ranker.name, *self.evaluate.rankers("none") * evaluating):
            require_torch("wide_deep")

    def trained_models(self) -> list[ModelConfig]:
        others = self.experiment.old.model, self.experiment.new.model
        sources = self.candidates.values() if self.has_rankers else ()
        return [self.model, *sources, *filter(None, others)]

    @property
    def predicts_by_day(self) -> bool:
        every = *self.trained_models(), *self.compared_models().values()
        return any(getattr(model.spec, "time", False) for model in every)

    @property
    def keeps_days(self) -> bool:
        """Whether a run's histories hold the day of each rating, if the source has days."""
        if self.ranker.name != "none" or self.any_list_has("explore"):
            return True
        return any(m.spec.uses_days for m in self.trained_models())

    @property
    def evaluates_every_run(self) -> bool:
        return bool(self.evaluate.every_run or self.gate.min_metrics or self.gate.max_metrics)

    @property
    def uses_catalog(self) -> bool:
        """Whether anything is read from or written to Spark's catalog of tables."""
        read = (
            self.source,
            *self.side_inputs().values(),
            *self.evaluate.lists.values(),
            *self.evaluate.policies.values(),
            self.catalogue,
            self.evaluate.test,
            self.impressions and self.impressions.log,
        )
        return any(table and not table.path for table in (*read, self.export.table))

    @property
    def session(self) -> SessionSpec:
        in_jvm = self.model.spec.trains_in_jvm
        return SessionSpec(
            self.spark, self.source.path, self.uses_catalog, in_jvm, self.output.path
        )

    @model_validator(mode="before")
    @classmethod
    def _a_named_model_is_served_alone(cls, given: Any) -> Any:
        model, ranker = (dict(given).get(key, {}) for key in ("model", "ranker"))
        if not (isinstance(model, dict) and isinstance(ranker, dict)):
            return given
        is_alone = "name" in model or model.get("feedback") == "explicit"
        if is_alone and given.get("candidates") and "name" not in ranker:
            raise ValueError(
                "model.name and explicit feedback turn the ranker off, so candidates would be "
                "ignored. Set ranker.name to auto to use them, or to none"
            )
        return given | {"ranker": {"name": "none"} | ranker} if is_alone else given

    @field_validator("candidates", mode="before")
    @classmethod
    def _sources_name_their_model(cls, given: Any) -> Any:
        for label, model in given.items() if isinstance(given, dict) else ():
            if isinstance(model, dict) and "name" not in model:
                raise ValueError(f"{label} needs a name, as in {{name: trending}}")
        return given

    @field_serializer("lists")
    def _lists_as_given(self, lists: dict[str, Carousel]) -> dict[str, dict[str, Any]]:
        """Keeps every key that was set, since even a default value overrides `recommend`."""
        return {
            name: each.model_dump(mode="json", exclude_unset=True) for name, each in lists.items()
        }
