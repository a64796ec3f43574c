"""Base classes for the settings and capabilities that several models share."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from recsys_spark.models.spec import ModelSpec, Range, SearchSpace

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import Model, Summary
    from recsys_spark.models.embedders import Embedder


class Fading(ModelSpec):
    """A model in which a rating can lose weight with age."""

    half_life_days: Annotated[float, Field(ge=0.1, le=36_500)] | None = Field(
        default=None,
        description="The age at which a rating counts half. It needs times. If unset, `trending` "
        "chooses it from the data, it is 7 for `als_trending` and 90 for `repeat`, and the "
        "neighbour models let nothing fade.",
    )

    @property
    def needs_days(self) -> bool:
        return self.half_life_days is not None or super().needs_days


class ByGradients(ModelSpec):
    """A model that can be trained by stochastic gradients."""

    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = Field(
        default=None,
        description="The most passes over the data. If unset, it is 30 for `solver: sgd`, and 60 "
        "for `lstm`, which stops early.",
    )
    learning_rate: Annotated[float, Field(gt=0, le=1e6)] | None = Field(
        default=None,
        description="The size of the steps. If unset, it is 0.2 for `solver: sgd`, and 0.003 for "
        "`lstm`.",
    )


class KeepsNeighbours(ModelSpec):
    relates_items = True

    neighbours: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=100, description="How many of the most similar items or users each one keeps."
    )


class ImplicitOnly(ModelSpec):
    """A model that predicts no ratings."""

    @model_validator(mode="after")
    def _is_implicit(self) -> Self:
        if not self.implicit:
            raise ValueError(f"{self.name} predicts no ratings, so it needs feedback: implicit")
        return self


class FromRecentEvents(ImplicitOnly):
    """A model that needs times."""

    @property
    def needs_days(self) -> bool:
        return True


class FromLatestItems(KeepsNeighbours, FromRecentEvents):
    """A sparse model that lists the neighbours of each user's latest items."""

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.sparse import SparseModel

        return SparseModel.load(folder, summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder:
        from recsys_spark.models.embedders import latest_items

        return partial(latest_items, data.neutral)

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"neighbours": [20, 100, 500] if grid else Range(10, 1000)}
