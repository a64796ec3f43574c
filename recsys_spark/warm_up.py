"""Does a small job's fixed work while a core is idle.

The JVM starts on one core, and then plans its first queries on one. Importing libraries, compiling
kernels and starting workers would otherwise each hold up a later stage.
"""

import importlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from recsys_spark import arrow
from recsys_spark.kernels.objective import Objective, Rows, Solver, gramian


def warm_up_driver(solver: Solver) -> Thread:
    """Call it before the JVM starts. Workers find the kernels in the cache that it fills."""

    def warm_up() -> None:
        with suppress(Exception):  # the stage that needs what failed will report it
            _load_solver(solver, None)
            _load_top_k(None)
            importlib.import_module("recsys_spark.matrix")

    thread = Thread(target=warm_up, daemon=True)
    thread.start()
    return thread


def warm_up_workers(spark: SparkSession, solver: Solver) -> None:
    def warm_up() -> None:
        with suppress(Exception):
            _load_classes(spark)
            rows = spark.range(2, numPartitions=2)
            ranked = arrow.map_batches(rows, _load_top_k, "id long")
            ranked.rdd.foreach(partial(_load_solver, solver))

    Thread(target=warm_up, daemon=True).start()


def _load_classes(spark: SparkSession) -> None:
    """The JVM's first shuffle, join, cache, Parquet file and indexer each take a second or so."""
    from pyspark.ml.feature import StringIndexer

    rows = spark.range(2).selectExpr("cast(id as string) as key", "id")
    sums = rows.groupBy("key").sum().selectExpr("key", "count(*) over (partition by key) as size")
    joined = sums.join(rows, "key", "left").persist()
    folder = Path(spark.sparkContext._temp_dir, "warm-up").as_uri()
    joined.write.parquet(folder)
    joined.unpersist()
    indexer = StringIndexer(inputCol="key", outputCol="label")
    indexer.fit(spark.read.parquet(folder)).transform(rows).collect()


def _load_top_k(batch: Any) -> list[Any]:
    from recsys_spark.kernels.lists import Seen
    from recsys_spark.kernels.top_k import ItemVectors, top_k

    one = np.ones((1, 1), np.float32)
    top_k(one, ItemVectors(np.zeros(1, np.int32), one), Seen.nothing(1), 1)
    return [batch]


def _load_solver(solver: Solver, _: Any) -> None:
    import recsys_spark.models.als.blocks  # noqa: F401
    from recsys_spark.kernels.half_step import half_step
    from recsys_spark.kernels.sources import Sources

    one = np.ones((1, 1), np.float32)
    rows = Rows(np.arange(2), np.zeros(1, np.int32), one[0])
    objective = Objective(True, 1.0)
    half_step(rows, Sources([one], gramian(one), 1, objective, 1), None, objective, solver)
