"""The popularity baseline: an empty model, so that every list comes from the popular fallback."""

from __future__ import annotations

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, no_rows
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel
from recsys_spark.models.spec import ModelSpec


class Popular(ModelSpec):
    """Popularity."""

    name = "popular"
    is_personal = False

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        return self.empty_model(data)

    def empty_model(self, data: Dataset) -> Model:
        nothing = no_rows(data.engine, EMBEDDINGS)
        return SparseModel(nothing, nothing, {"name": self.name, "feedback": self.feedback})
