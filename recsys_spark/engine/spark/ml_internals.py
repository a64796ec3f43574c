"""The private parts of `pyspark.ml` that the drop-in ALS uses. Only the driver imports this."""

from typing import Any

from pyspark.ml import recommendation
from pyspark.ml.param import Param, Params
from pyspark.sql import DataFrame

from recsys_spark.engine.spark import internals

# Inheriting these gives exactly the parameters, defaults and getters of the installed version.
EstimatorParams = recommendation._ALSParams
ModelParams = recommendation._ALSModelParams


def declared(name: str, description: str, converter: Any) -> Param[Any]:
    """A parameter as a class attribute, which each instance copies."""
    return Param(Params._dummy(), name, description, converter)


def stock_model(
    own: Params, rank: int, users: DataFrame, items: DataFrame
) -> recommendation.ALSModel:
    """MLlib's model with the parameters of `own`. Its constructor is private to Scala alone."""
    package = internals.jvm(users.sparkSession).org.apache.spark.ml.recommendation
    stock = recommendation.ALSModel(package.ALSModel(own.uid, rank, users._jdf, items._jdf))
    stock._set(**{param.name: value for param, value in own.extractParamMap().items()})
    stock._transfer_params_to_java()
    return stock
