"""The settings of `als`, which both of its trainers read."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys_spark.models.als.factor_spec import FactorSpec, Iterations
from recsys_spark.models.als.hyperparameters import BIAS_RIDGE
from recsys_spark.models.base import Summary
from recsys_spark.models.spec import ByGradients, NotNegative


class AlsSettings(ByGradients, FactorSpec):
    """This package's ALS."""

    name = "als"

    warm_start: bool = Field(
        default=False, description="Whether training starts from the live model's user embeddings."
    )
    warm_iterations: Iterations = Field(
        default=3, description="How many iterations a warm start takes, in place of `iterations`."
    )
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="Training stops once an iteration changes the loss by less than this share, "
        "such as 0.001. If unset, every iteration is run.",
    )
    regularization_scaling: Literal["count", "none"] = Field(
        default="count",
        description="`count` multiplies lambda by each user's or item's number of ratings, as "
        "MLlib does. `none` gives a plain lambda.",
    )
    solver: Literal["cg", "cholesky", "sgd"] = Field(
        default="cg",
        description="`cg` is conjugate gradient, and `cholesky` is exact. `sgd` minimises the same "
        "explicit objective by stochastic gradient descent, for `epochs` in place of `iterations`.",
    )
    exchange: Literal["auto", "broadcast", "shuffle"] = Field(
        default="auto",
        description="How the embeddings of both sides reach the tasks that need them. `auto` "
        "broadcasts a side that fits the broadcast limit, and shuffles any other. With over 4M "
        "users, it also runs all but the last two iterations on a sample of 1M users.",
    )
    biases: bool | None = Field(
        default=None,
        description="Whether to learn a global bias, and one for each user and each item. If "
        "unset, they are learned with explicit feedback only.",
    )
    bias_regularization: NotNegative = Field(
        default=BIAS_RIDGE, description="The plain ridge penalty on the biases."
    )
    time: bool = Field(
        default=False,
        description="Whether biases and tastes may drift over time. It needs explicit feedback, "
        "biases and times, and cannot be combined with `nonnegative`. Set it before `encode` runs.",
    )

    def tunable_keys(self) -> list[str]:
        keys = super().tunable_keys()
        return [key for key in keys if key != "iterations" or self.solver != "sgd"]

    @property
    def has_biases(self) -> bool:
        return not self.implicit if self.biases is None else self.biases

    @property
    def needs_days(self) -> bool:
        return self.time

    @property
    def starts_warm(self) -> bool:
        return self.warm_start

    def obstacle_to_warm_start(self, earlier: Summary) -> str | None:
        own = self.model_dump() | {"biases": self.has_biases}
        keys = "rank", "feedback", "biases", "nonnegative"
        return next((key for key in keys if (earlier.get(key) or 0) != (own[key] or 0)), None)

    @model_validator(mode="after")
    def _time_has_what_it_needs(self) -> Self:
        if self.time and (self.implicit or self.biases is False or self.nonnegative):
            raise ValueError(
                "time needs feedback: explicit with biases, and without nonnegative. "
                "For implicit feedback, use ratings.half_life_days"
            )
        return self

    @model_validator(mode="after")
    def _sgd_has_what_it_needs(self) -> Self:
        if self.solver == "sgd" and self.implicit:
            raise ValueError(
                "solver: sgd needs feedback: explicit. The implicit objective has a term for every "
                "pair without a rating, and SGD visits only the ratings"
            )
        if self.solver == "sgd" and (self.time or self.warm_start):
            raise ValueError("solver: sgd has no time and no warm_start; use cg for those")
        return self
