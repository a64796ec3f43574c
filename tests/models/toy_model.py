"""A toy model, which `test_new_model.py` adds to a copy of the package.

An item's score is its number of ratings to the power `power`, times the user's number of ratings.
"""

from contextlib import nullcontext

from pydantic import Field

from recsys_spark.models.spec import ModelSpec


class Toy(ModelSpec):
    """Counts of ratings."""

    name = "toy"
    has_factors = True
    tunable = ("power",)

    power: float = Field(default=1, ge=-2, le=2, description="The exponent of an item's count.")

    def prepare(self, data, workspace):
        from pyspark.sql import functions as F

        from recsys_spark.models.factors import FactorModel

        def embeddings(counts, power):
            vector = F.array(F.pow("ratings", power).cast("float"))
            return counts.select("index", vector.alias("features"))

        def fit(spec):
            sides = (
                embeddings(data.user_counts().frame(), 1),
                embeddings(data.item_stats, spec.power),
            )
            summary = {"name": spec.name, "feedback": spec.feedback, "power": spec.power, "rank": 1}
            return nullcontext(FactorModel(*sides, summary))

        return nullcontext(fit)

    @classmethod
    def load(cls, folder, summary):
        from recsys_spark.models.factors import FactorModel

        return FactorModel.load(folder, summary)

    def search_space(self, centre, grid):
        return {"power": [-1, 1]}
