"""The job as one would write it on pyspark.ml alone.

It gets the memory and partitions that recsys-spark gives itself, and caches what it reads twice.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark.ml.feature import IndexToString, StringIndexer
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

seconds: dict[str, float] = {}


@contextmanager
def timed(name: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[name] = time.monotonic() - started


def require_native_blas(spark: Any) -> None:
    netlib = spark._jvm.dev.ludovic.netlib
    for library in (netlib.blas.BLAS, netlib.lapack.LAPACK):
        if "JNI" not in library.getInstance().toString():
            sys.exit("MLlib has no native BLAS. On Debian: apt-get install libopenblas0-serial")


def main(table: str, output: Path, task: dict[str, Any]) -> None:
    spark = SparkSession.builder.config(map=task["spark"]).getOrCreate()
    require_native_blas(spark)
    with timed("ingest"):
        plays = (
            spark.read.parquet(f"{table}/log")
            .groupBy("user", "item")
            .agg(F.sum("plays").alias("s"))
        )
        ratings = plays.select("user", "item", F.log2(1 + F.col("s")).alias("rating")).cache()
        ratings.count()
    with timed("encode"):
        indexer = StringIndexer(inputCols=["user", "item"], outputCols=["u", "i"]).fit(ratings)
        indexed = indexer.transform(ratings)
        encoded = indexed.select(F.col("u").cast("int"), F.col("i").cast("int"), "rating").cache()
        encoded.count()

    def fit(blocks: int, iterations: int) -> Any:
        als = ALS(userCol="u", itemCol="i", implicitPrefs=True, rank=task["rank"], seed=0)
        als.setAlpha(task["alpha"]).setRegParam(task["regularization"])
        return als.setNumBlocks(blocks).setMaxIter(iterations).fit(encoded)

    if "try_blocks" in task:
        fit(task["try_blocks"][0], 1)  # so that the first count doesn't pay for the JVM's warm-up
        seconds.clear()
        for blocks in task["try_blocks"]:
            with timed(str(blocks)):
                fit(blocks, 2)
        print(json.dumps({"seconds": seconds}))
        return

    with timed("train"):
        model = fit(task["blocks"], task["iterations"])
    with timed("recommend"):
        user_labels, item_labels = (indexed.schema[name].metadata for name in ("u", "i"))
        if (every := task["every_nth_user"]) == 1:
            best = model.recommendForAllUsers(task["k"])
        else:
            some = model.userFactors.select(F.col("id").alias("u")).where(F.col("u") % every == 0)
            best = model.recommendForUserSubset(some.repartition(os.cpu_count()), task["k"])
        best = best.select("u", F.inline("recommendations"))
        best = best.withMetadata("u", user_labels).withMetadata("i", item_labels)
        for index, name in (("u", "user"), ("i", "item")):
            best = IndexToString(inputCol=index, outputCol=name).transform(best)
        best.select("user", "item", "rating").write.parquet(str(output / "lists"))
    finished = time.time() + (every - 1) * seconds["recommend"]
    seconds["recommend"] *= every

    # Not timed. Its lists hold seen items, so its NDCG is taken from its factors.
    sides = ("users", model.userFactors, user_labels), ("items", model.itemFactors, item_labels)
    for name, factors, labels in sides:
        decoded = IndexToString(inputCol="id", outputCol="name").transform(
            factors.withMetadata("id", labels)
        )
        decoded.select("name", "features").write.parquet(str(output / name))
    print(json.dumps({"seconds": seconds, "finished": finished}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]))
