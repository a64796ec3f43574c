"""Stand-ins for the ALS and ALSModel of `pyspark.ml.recommendation`. See docs/python.md."""

from recsys_spark.estimator.als import ALS
from recsys_spark.estimator.model import ALSModel

__all__ = ["ALS", "ALSModel"]
