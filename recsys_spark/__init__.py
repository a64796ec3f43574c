"""Nightly top-K recommendations on Spark.

`run`, `evaluate` and `open_run` are the job as functions, and `recsys_spark.ml` has the drop-in
ALS. Executors import this package too, so it loads those functions only when they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recsys_spark.api import Result, evaluate, open_run, run

__all__ = ["Result", "evaluate", "open_run", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'recsys_spark' has no attribute {name!r}")
    return getattr(import_module("recsys_spark.api"), name)
