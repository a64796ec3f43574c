"""Questions to a trained factor model, with no retraining.

`solving` has one user's equations. `model` answers from Python without Spark, `fold_in` makes lists
for a file of events, and `explain` takes a score apart.
"""

from recsys_spark.live.model import LiveModel

__all__ = ["LiveModel"]
