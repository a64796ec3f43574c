"""The settings and the search space of `item_cf` and `user_cf`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from recsys_spark.models.spec import ModelSpec, NotNegative, Range, SearchSpace

if TYPE_CHECKING:
    from recsys_spark.encoding.stage import Encoded
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace
    from recsys_spark.storage.location import Location


class NeighbourSpec(ModelSpec):
    tunable = ("similarity", "neighbours", "shrink")
    by_item: ClassVar[bool]  # whether items are compared, rather than users

    similarity: Literal["cosine", "pearson", "euclidean", "jaccard"] = Field(
        default="cosine", description="How two items, or two users, are compared."
    )
    neighbours: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=100, description="How many of the most similar items or users each one keeps."
    )
    shrink: NotNegative = Field(
        default=10,
        description="Larger values lower the similarities that rest on few shared ratings.",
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
        kinds = ["cosine", "jaccard"] if self.implicit else ["cosine", "pearson", "euclidean"]
        return {
            "similarity": kinds,
            "neighbours": [20, 100, 500] if grid else Range(10, 1000),
            "shrink": [0, 10, 100] if grid else Range(1, 1000),
        }

    def sizes(self) -> dict[str, int]:
        return {"neighbours": self.neighbours}


class ItemCf(NeighbourSpec):
    """Item neighbours."""

    name = "item_cf"
    by_item = True


class UserCf(NeighbourSpec):
    """User neighbours."""

    name = "user_cf"
    by_item = False
