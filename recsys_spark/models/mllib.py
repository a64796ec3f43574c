"""`mllib_als`: the ALS of pyspark.ml, as a baseline. It trains on Spark with either engine."""

from __future__ import annotations

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import as_rows
from recsys_spark.engine.base import Cache
from recsys_spark.errors import ConfigError
from recsys_spark.models.als.factor_spec import FactorSpec
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.factors import FactorModel

_RATINGS_PER_BLOCK = 5_000_000


class MllibAls(FactorSpec):
    """The ALS of `pyspark.ml`."""

    name = "mllib_als"
    trains_in_jvm = True
    lacks = {
        **dict.fromkeys(["solver", "exchange", "bias_regularization", "warm_iterations"]),
        **dict.fromkeys(["biases", "time"], "has no biases and no time; use als for those"),
        **dict.fromkeys(
            ["regularization_scaling", "tolerance"],
            "has no plain lambda and no tolerance; use als for those",
        ),
        "warm_start": "cannot start warm; use als for that",
    }

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        from pyspark.ml.recommendation import ALS
        from pyspark.sql import functions as F

        from recsys_spark.engine.spark.engine import SparkEngine, from_frame, to_frame
        from recsys_spark.engine.spark.java_errors import Py4JJavaError

        shape = data.shape()
        settings, summary = self.hyperparameters(data, workspace.earlier)
        blocks = self.blocks or max(
            data.engine.budget.tasks_for(shape.ratings), -(-shape.ratings // _RATINGS_PER_BLOCK)
        )
        origin = data.origin(self.implicit)
        ratings = to_frame(as_rows(data.histories)).withColumn("rating", F.col("rating") - origin)
        assert workspace.scratch
        SparkEngine(ratings.sparkSession).checkpoint_into(workspace.scratch)
        estimator = ALS(
            rank=settings.rank,
            maxIter=self.iterations,
            regParam=settings.regularization,
            alpha=settings.alpha,
            implicitPrefs=self.implicit,
            numUserBlocks=blocks,
            numItemBlocks=blocks,
            nonnegative=self.nonnegative,
            seed=self.seed,
            checkpointInterval=5,
        )
        try:
            fitted = estimator.fit(ratings)
        except Py4JJavaError as error:
            if "not positive definite" not in str(error):
                raise
            raise ConfigError(
                "MLlib met equations that it cannot solve. Lower model.rank, "
                "raise model.regularization, or use model.name: als."
            ) from None
        users, items = (
            data.engine.table(from_frame(side).select(index="id", features="features"))
            for side in (fitted.userFactors, fitted.itemFactors)
        )
        return FactorModel(users, items, summary | {"iterations": self.iterations})
