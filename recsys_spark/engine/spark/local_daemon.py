"""pyspark's worker daemon, with two of its fixed costs taken out. Local runs use it."""

import gc
import runpy
import sys
from importlib.machinery import PathFinder
from typing import Any


def prefer_installed_pyspark() -> None:
    """Spark puts pyspark.zip first. It holds no bytecode, so each worker would compile it anew."""
    installed = [path for path in sys.path if not path.endswith((".jar", "-src.zip", "spark.zip"))]
    if PathFinder.find_spec("pyspark", installed):
        sys.path[:] = installed


def spare_modules_from_collection() -> None:
    """The daemon collects garbage after each task, and most of that time goes on modules."""
    modules = 0

    def freeze_after_imports(phase: str, details: dict[str, Any]) -> None:
        nonlocal modules
        if phase == "stop" and details["generation"] == 2 and len(sys.modules) > modules:
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_imports)


if __name__ == "__main__":
    prefer_installed_pyspark()
    spare_modules_from_collection()
    runpy.run_module("pyspark.daemon", run_name="__main__")
