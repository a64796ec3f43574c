"""Lists on demand from the live run's model, with no Spark. docs/lists.md has an example."""

from recsys_spark.inference.live_model import LiveModel

__all__ = ["LiveModel"]
