"""Stand-ins for the ALS and ALSModel of `pyspark.ml`. See docs/guide/8-pyspark.md."""

from recsys_spark.estimator.als import ALS
from recsys_spark.estimator.model import ALSModel

__all__ = ["ALS", "ALSModel"]
