"""Trains pyspark.ml's ALS, as a baseline."""

from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from recsys_spark.dataset.histories import as_rows
from recsys_spark.dataset.stage import Encoded
from recsys_spark.errors import ConfigError
from recsys_spark.models.base import Workspace
from recsys_spark.models.factors import FactorModel
from recsys_spark.models.hyperparameters import settings_for
from recsys_spark.models.mllib.spec import MllibAls

_RATINGS_PER_BLOCK = 5_000_000


@contextmanager
def fit(data: Encoded, workspace: Workspace, spec: MllibAls) -> Iterator[FactorModel]:
    shape = data.shape()
    settings, summary = settings_for(spec, data, workspace.earlier)
    blocks = spec.blocks or max(
        workspace.budget.tasks_for(shape.ratings), -(-shape.ratings // _RATINGS_PER_BLOCK)
    )
    origin = data.origin(spec.implicit)
    ratings = as_rows(data.histories).withColumn("rating", F.col("rating") - origin)
    ratings.sparkSession.sparkContext.setCheckpointDir(str(workspace.scratch))
    estimator = ALS(
        rank=settings.rank,
        maxIter=spec.iterations,
        regParam=settings.regularization,
        alpha=settings.alpha,
        implicitPrefs=spec.implicit,
        numUserBlocks=blocks,
        numItemBlocks=blocks,
        nonnegative=spec.nonnegative,
        seed=spec.seed,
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
    users, items = fitted.userFactors, fitted.itemFactors
    yield FactorModel(
        users.withColumnRenamed("id", "index"),
        items.withColumnRenamed("id", "index"),
        summary | {"iterations": spec.iterations},
    )
