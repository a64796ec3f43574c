"""The settings of `als_neighbours` and `als_trending`. Their ALS settings are those of `als`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from recsys_spark.models.factor_spec import FactorSpec
from recsys_spark.models.spec import SearchSpace
from recsys_spark.models.spec_bases import Fading, FromLatestItems, FromRecentEvents

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.base import FitModel, Summary, Workspace
    from recsys_spark.models.embedders import Embedder


class AlsNeighbours(FromLatestItems, FactorSpec):
    """The items whose ALS factors point the same way as those of the user's latest items."""

    name = "als_neighbours"
    has_factors = False
    folds_in = False
    tunable = ("neighbours",)

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        from recsys_spark.models.als_variants import trainer

        return nullcontext(partial(trainer.fit_neighbours, data, workspace))


class AlsTrending(Fading, FromRecentEvents, FactorSpec):
    """ALS's scores, raised for the items whose users are recent ones."""

    name = "als_trending"
    has_factors = False
    folds_in = False
    tunable = ("half_life_days",)

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        from recsys_spark.models.als_variants import trainer

        return nullcontext(partial(trainer.fit_trending, data, workspace))

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder | None:
        from recsys_spark.models.embedders import column

        return partial(column, "features") if summary["has_main_users"] else None

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"half_life_days": [1, 3, 7, 14, 30]}
