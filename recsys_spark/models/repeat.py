"""`repeat`: a user's own items, by how often and how lately they came back to each."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from recsys_spark.models.spec import SearchSpace
from recsys_spark.models.spec_bases import Fading, ImplicitOnly

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace
    from recsys_spark.models.embedders import Embedder

_HALF_LIFE_DAYS = 90.0


class Repeat(Fading, ImplicitOnly):
    """The user's faded ratings, as a sparse model in which each item is its own only neighbour."""

    name = "repeat"
    is_collaborative = False
    lists_only_seen = True
    tunable = ("half_life_days",)

    @property
    def uses_days(self) -> bool:
        return True

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        return nullcontext(lambda spec: nullcontext(_fit(data, spec)))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.sparse import SparseModel

        return SparseModel.load(folder, summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder:
        from recsys_spark.models.embedders import own_ratings

        return partial(own_ratings, data.neutral, summary["half_life_days"])

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [7, 30, 90, 365]}


def _fit(data: Encoded, spec: Repeat) -> Model:
    from recsys_spark.models import sparse
    from recsys_spark.models.user_tables import sparse_model

    summary = spec.summary(half_life_days=spec.half_life_days or _HALF_LIFE_DAYS)
    sizes = data.histories.sparkSession.sparkContext.parallelize([data.items.size], 1)
    return sparse_model(sizes.flatMap(sparse.identity), spec.embedder(summary, data), data, summary)
