"""The job as Python functions, which the top of the package exports. See docs/python.md."""

from recsys_spark.api.calls import evaluate, open_run, run
from recsys_spark.api.result import Result

__all__ = ["Result", "evaluate", "open_run", "run"]
