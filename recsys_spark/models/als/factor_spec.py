"""The settings and the search space that both ALS models share."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models.als.fold_in import ItemSide
from recsys_spark.models.als.hyperparameters import (
    LARGEST_RANK,
    AlsOptions,
    Hyperparameters,
    Kept,
    Overrides,
    by_rule,
    worth_auto_tuning,
)
from recsys_spark.models.base import Model, Summary
from recsys_spark.models.embedders import Embedder
from recsys_spark.models.factors import FactorModel
from recsys_spark.models.spec import ModelSpec, NotNegative, Range, SearchSpace

MAX_RANK = 2048

Iterations = Annotated[int, Field(ge=1, le=10_000)]


class FactorSpec(ModelSpec):
    model_class: ClassVar[type[Model]] = FactorModel
    has_factors = True
    relates_items = True
    folds_in = True
    tunable: ClassVar[tuple[str, ...]] = ("rank", "alpha", "regularization", "iterations")

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | None = Field(
        default=None,
        description="The number of factors in each embedding. If unset, it is chosen from the "
        "data, and is at most 64.",
    )
    iterations: Iterations = Field(default=10, description="How many iterations to train for.")
    regularization: NotNegative | None = Field(
        default=None,
        description="Lambda, which MLlib calls `regParam`. If unset, it is chosen from the data.",
    )
    alpha: NotNegative | None = Field(
        default=None,
        description="With implicit feedback, a rating r has the confidence 1 + alpha |r|. If "
        "unset, alpha is chosen from the data.",
    )
    nonnegative: bool = Field(
        default=False, description="Whether to keep the factors at or above 0."
    )

    @classmethod
    def fold_in(cls, model: Model, data: Dataset) -> Embedder | None:
        if not cls.folds_in:
            return super().fold_in(model, data)
        return ItemSide.from_model(model, data).embed

    @property
    def has_biases(self) -> bool:
        return False

    def tunable_keys(self) -> list[str]:
        return [key for key in self.tunable if key != "alpha" or self.implicit]

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        def around(key: str) -> list[float] | Range:
            value = centre.get(key) or 0.1
            return [value / 3, value, value * 3] if grid else Range(value / 9, value * 9)

        top = self.rank or LARGEST_RANK
        ranks = sorted({max(1, top // 4), max(1, top // 2), top, centre.get("rank", top)})
        space: SearchSpace = {"rank": ranks if grid else Range(max(1, top // 16), top)}
        scales = ("alpha", "regularization") if self.implicit else ("regularization",)
        return space | {key: around(key) for key in scales}

    def sizes(self) -> dict[str, int]:
        return {"rank": self.rank or LARGEST_RANK}

    def widest_embedding(self) -> int:
        return (self.rank or LARGEST_RANK) + 2 * self.has_biases if self.has_factors else 0

    def with_automatic_settings(self, data: Dataset, earlier: Summary) -> Self:
        return self.model_copy(update=self.hyperparameters(data, earlier)[0]._asdict())

    def hyperparameters(self, data: Dataset, earlier: Summary) -> tuple[Hyperparameters, Summary]:
        """Returns the hyperparameters to train with, and the first entries of the model's summary.

        Those that the config leaves unset come from the default rule, from auto-tuning or from the
        live model. `earlier` is the live model's summary, or empty.
        """
        shape, given = data.shape(), Overrides(self.rank, self.alpha, self.regularization)
        options = AlsOptions.from_settings(self.model_dump() | {"biases": self.has_biases})
        rule = by_rule(shape, self.implicit, given)
        kept = Kept.from_summary(earlier, self.name, options, given, shape)
        tuned = None
        if worth_auto_tuning(shape, self.implicit, given):
            from recsys_spark.models.als.in_memory import InMemoryAls

            matrix = data.matrix(self.implicit)
            tuned = InMemoryAls(options, self.seed).auto_tune(
                matrix, rule, given, kept.settings if kept else None
            )
        settings, basis = (
            kept if kept and not tuned and kept.suits(shape) else (tuned or rule, shape)
        )
        summary = {"name": self.name, **asdict(options), **settings._asdict()}
        summary["chosen"] = given.unset(self.implicit)
        if summary["chosen"]:
            summary |= {
                "chosen_for": basis._asdict(),
                "kept": bool(kept and kept.settings == settings),
            }
        return settings, summary
