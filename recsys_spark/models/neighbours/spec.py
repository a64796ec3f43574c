"""The settings and the search space of `item_cf` and `user_cf`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from recsys_spark.models.spec import NotNegative, Range, SearchSpace
from recsys_spark.models.spec_bases import Fading, KeepsNeighbours

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace
    from recsys_spark.models.embedders import Embedder


class NeighbourSpec(KeepsNeighbours, Fading):
    tunable = ("similarity", "neighbours", "shrink")
    by_item: ClassVar[bool]  # whether items are compared, rather than users

    similarity: Literal["graph", "cosine", "pearson", "euclidean", "jaccard"] | None = Field(
        default=None,
        description="How two items, or two users, are compared. If unset, it is `graph` for "
        "`item_cf` with implicit feedback, and otherwise `cosine`.",
    )
    shrink: NotNegative = Field(
        default=10,
        description="Larger values lower the similarities that rest on few shared ratings. It has "
        "no effect on `graph`.",
    )
    max_links: Annotated[int, Field(ge=1, le=2**31 - 1)] = Field(
        default=1000,
        description="A very active user links only about this many items, and a very popular item "
        "only about this many users. This bounds the cost of training.",
    )

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        from recsys_spark.models.neighbours import trainer

        return trainer.prepare(data, self, workspace)

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.sparse import SparseModel

        return SparseModel.load(folder, summary)

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        kinds = (
            ["graph", "cosine", "jaccard"] if self.implicit else ["cosine", "pearson", "euclidean"]
        )
        return {
            "similarity": kinds,
            "neighbours": [20, 100, 500] if grid else Range(10, 1000),
            "shrink": [0, 10, 100] if grid else Range(1, 1000),
        }

    def sizes(self) -> dict[str, int]:
        return {"neighbours": self.neighbours}

    @property
    def similarity_used(self) -> str:
        return self.similarity or ("graph" if self.by_item and self.implicit else "cosine")

    @model_validator(mode="after")
    def _suits_the_feedback(self) -> Self:
        if not self.implicit and (self.similarity == "graph" or self.half_life_days):
            raise ValueError("similarity: graph and half_life_days need feedback: implicit")
        return self


class ItemCf(NeighbourSpec):
    """Item neighbours."""

    name = "item_cf"
    by_item = True

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder:
        from recsys_spark.models.embedders import own_ratings

        origin = data.origin(summary["feedback"] == "implicit")
        return partial(own_ratings, origin, summary.get("half_life_days"))


class UserCf(NeighbourSpec):
    """User neighbours."""

    name = "user_cf"
    by_item = False
