"""The settings of `lstm`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from recsys_spark.models.deep import require_torch
from recsys_spark.models.spec import Range, SearchSpace
from recsys_spark.models.spec_bases import ByGradients, FromRecentEvents

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace


class Lstm(ByGradients, FromRecentEvents):
    """A recurrent network over each user's latest items."""

    name = "lstm"
    has_factors = True
    relates_items = True
    tunable = ("width", "dropout")

    width: Annotated[int, Field(ge=2, le=1024)] = Field(
        default=64, description="The size of the network's state, and of each embedding."
    )
    dropout: Annotated[float, Field(ge=0, lt=1)] = Field(
        default=0.4, description="The share of values that training zeroes at random."
    )
    latest_items: Annotated[int, Field(ge=2, le=1000)] = Field(
        default=50, description="How many of a user's latest liked items the network reads."
    )
    training_users: Annotated[int, Field(ge=10, le=10_000_000)] = Field(
        default=200_000,
        description="About the most users that it trains on. The driver holds their latest items.",
    )

    def check_installed(self) -> None:
        require_torch(self.name)

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        self.check_installed()
        from recsys_spark.models.lstm import trainer

        return nullcontext(partial(trainer.fit, data, workspace))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.factors import FactorModel

        return FactorModel.load(folder, summary)

    def widest_embedding(self) -> int:
        return self.width

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        if grid:
            return {"width": [64, 128], "dropout": [0.2, 0.4, 0.6]}
        return {"width": Range(16, 256), "dropout": Range(0.1, 0.7)}
