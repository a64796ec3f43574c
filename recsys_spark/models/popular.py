"""The popularity baseline: an empty model, so that every list comes from the popular fallback."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from recsys_spark.models.spec import ModelSpec

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace


class Popular(ModelSpec):
    """Popularity."""

    name = "popular"
    is_personal = False

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        return nullcontext(lambda _: nullcontext(self.model_of(data)))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.sparse import SparseModel

        return SparseModel.load(folder, summary)

    def model_of(self, data: Encoded) -> Model:
        from recsys_spark.models.sparse import SparseModel

        nothing = data.item_stats.selectExpr("index", "X'' as features").limit(0)
        return SparseModel(nothing, nothing, {"name": self.name, "feedback": self.feedback})
