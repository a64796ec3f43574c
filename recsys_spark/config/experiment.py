"""The `experiment` section. The nightly job and the analysis read the same one."""

import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import Section, Text
from recsys_spark.config.inputs import Table, TimeZone
from recsys_spark.config.model import ModelConfig


class ExternalLists(Table):
    """A row for each listed item, or for each user if `item` holds arrays."""

    user: Text = "user"
    item: Text = "item"
    rank: Text | None = None
    score: Text | None = None


class Strategy(Section):
    """With neither key, the run's own model."""

    model: ModelConfig | None = None
    lists: ExternalLists | None = None

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.model and self.lists:
            raise ValueError("set model or lists, not both")
        return self


class Experiment(Section):
    control: Text = "control"
    treatment: Text | None = None
    treatment_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    start: datetime.date | None = None
    swap: datetime.date | None = None

    salt: Text | None = None
    old: Strategy = Strategy()
    new: Strategy = Strategy()
    interleave: bool = False

    log: Table | None = None
    user: Text = "user"
    group: Text | None = None
    clicks: Text = "clicks"
    impressions: Text | None = None
    strategy: Text | None = None
    time: Text | None = None
    time_format: Text | None = None
    timezone: TimeZone = "UTC"
    max_rejected_share: Annotated[float, Field(ge=0, le=1)] = 0.01

    @property
    def treatment_name(self) -> str:
        return self.treatment or "treatment"

    def strategies(self) -> dict[str, Strategy]:
        return {"old": self.old, "new": self.new}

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
