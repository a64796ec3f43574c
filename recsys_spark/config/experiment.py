"""The `experiment` section, which configures both the serving and the analysis of an A/B test."""

import datetime
from typing import Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import ProperShare, Section, Text
from recsys_spark.config.impressions import ClickColumns
from recsys_spark.config.inputs import ExternalLists, InputTable, TimeZone
from recsys_spark.config.model import ModelConfig
from recsys_spark.models.spec import ModelSpec


class Strategy(Section):
    """One way to make lists in an experiment. With neither key, it is the run's own model."""

    model: ModelConfig | None = None
    """A model to train for this strategy, given as a whole `model` section."""
    lists: ExternalLists | None = None
    """External lists to serve in place of a model's."""

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.model and self.lists:
            raise ValueError("set model or lists, not both")
        return self


class Experiment(ClickColumns):
    """An A/B test. The nightly job serves it, and the `experiment` command analyses its log."""

    control: Text = "control"
    """The name of the control group."""
    treatment: Text | None = None
    """The name of the treatment group. If unset, it is served as `treatment`, and the analysis
    takes the log's other group. Set it if the log has more than two groups."""
    treatment_share: ProperShare = 0.5
    """The share of users in the treatment group. After a swap, all the others are treated."""
    start: datetime.date | None = None
    """The first day on which `new` is served. Before it, both groups get `old`. If unset, the
    experiment starts at once."""
    swap: datetime.date | None = None
    """From this day on, the control group is the treated one. Each user keeps their group's name.
    If unset, the groups never swap."""

    salt: Text | None = None
    """Any text, which is hashed with each user's id to assign their group. Setting it starts the
    experiment. Give each experiment a new one."""
    old: Strategy = Strategy()
    """The strategy that untreated users get. By default it is the run's own model."""
    new: Strategy = Strategy()
    """The strategy that treated users get. By default it is the run's own model."""
    list_name: Text = Field(default="main", alias="list")
    """The list that the strategies compete for: `main`, or a carousel. Both groups get the others
    from the run's own model."""
    interleave: bool = False
    """Whether treated users get both strategies in one list."""

    log: InputTable | None = None
    """The log of impressions and clicks. The `experiment` command needs it."""
    group: Text | None = None
    """The log's column of group names. If unset, groups are computed from `salt`."""
    strategy: Text | None = None
    """The log's column that says whether an item came from `old`, `new` or `fill`. If unset, the
    items of the two strategies are not compared."""
    time: Text | None = None
    """The log's column of times. The analysis needs it for `start`, `swap` and the daily chart."""
    timezone: TimeZone = "UTC"
    """The time zone in which the log's days begin. If you leave it out and the config sets
    `source.timezone`, that one is used."""

    @property
    def treatment_name(self) -> str:
        return self.treatment or "treatment"

    def strategies(self) -> dict[str, Strategy]:
        return {"old": self.old, "new": self.new}

    def own_models(self) -> dict[str, ModelSpec]:
        """The model of each strategy that has its own."""
        return {name: each.model.spec for name, each in self.strategies().items() if each.model}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.start and self.swap and self.swap <= self.start:
            raise ValueError("swap must be after start")
        if self.control.strip().lower() == (self.treatment or "").strip().lower():
            raise ValueError("control and treatment must be different names")
        if not self.salt and (self.interleave or (self.old, self.new) != (Strategy(), Strategy())):
            raise ValueError("old, new and interleave need salt: any text, new for each experiment")
        if self.salt and self.control == self.treatment_name:
            raise ValueError("control cannot be named treatment")
        return self
