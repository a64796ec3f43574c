"""The settings and the search space that both ALS models share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field

from recsys_spark.models.defaults import LARGEST_RANK
from recsys_spark.models.spec import ModelSpec, NotNegative, Range, SearchSpace

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import Model, Summary

MAX_RANK = 2048

Iterations = Annotated[int, Field(ge=1, le=10_000)]


class FactorSpec(ModelSpec):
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
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.factors import FactorModel

        return FactorModel.load(folder, summary)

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

    def with_automatic_settings(self, data: Encoded, earlier: Summary) -> Self:
        from recsys_spark.models.hyperparameters import settings_for

        return self.model_copy(update=settings_for(self, data, earlier)[0]._asdict())
