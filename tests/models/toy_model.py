"""A toy model, which `test_new_model.py` adds to a copy of the package.

An item's score is its number of ratings to the power `power`, times the user's number of ratings.
"""

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.engine import arrow
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, embedding_table
from recsys_spark.models.spec import ModelSpec


class Toy(ModelSpec):
    """Counts of ratings."""

    name = "toy"
    model_class = FactorModel
    has_factors = True
    tunable = ("power",)

    power: float = Field(default=1, ge=-2, le=2, description="The exponent of an item's count.")

    def fit(self, data, workspace, cache):
        def as_embeddings(users):
            counts = users["ratings"].to_numpy().astype(np.float32)[:, None]
            return [
                pa.record_batch({"index": users["index"], "features": arrow.rows_as_lists(counts)})
            ]

        users = data.user_counts().map(as_embeddings, EMBEDDINGS)
        items = embedding_table(data.engine, data.item_counts[:, None] ** float(self.power))
        return FactorModel(users, items, self.summary(power=self.power, rank=1))

    def search_space(self, centre, grid):
        return {"power": [-1, 1]}
