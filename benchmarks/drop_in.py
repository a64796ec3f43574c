"""python -m benchmarks.drop_in: `recsys_spark.ml.ALS` beside MLlib's, with only the import changed.

Each runs in a process of its own, in a session with Spark's default settings, on the standard
table with integer ids. Give `ours` or `stock` to run one of them.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from benchmarks import tables
from benchmarks.__main__ import SIZES
from benchmarks.contenders import MODEL, K
from benchmarks.processes import measure
from benchmarks.stock_job import require_native_blas

MODULES = {"ours": "recsys_spark.ml", "stock": "pyspark.ml.recommendation"}
LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def integer_ratings(table: Path) -> Path:
    if not (folder := table / "integers").exists():
        plays = pd.read_parquet(table / "log")
        ids = [pd.factorize(plays[name])[0].astype(np.int32) for name in ("user", "item")]
        ratings = np.log2(1 + plays["plays"].groupby(ids).sum()).astype(np.float32)
        rows = ratings.rename_axis(["user", "item"]).reset_index(name="rating").sample(frac=1)
        folder.mkdir()
        for part in range(8):
            rows[part::8].to_parquet(folder / f"{part}.parquet", index=False)
    return folder


def program(name: str, path: str) -> None:
    spark = SparkSession.builder.config(map=LOOPBACK).getOrCreate()
    if name == "stock":
        require_native_blas(spark)
    als = import_module(MODULES[name]).ALS(implicitPrefs=True, rank=MODEL["rank"], seed=0)
    als.setAlpha(MODEL["alpha"]).setRegParam(MODEL["regularization"])
    ratings = spark.read.parquet(path).cache()
    ratings.count()
    started = time.monotonic()
    model = als.setMaxIter(MODEL["iterations"]).fit(ratings)
    fitted = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        model.recommendForAllUsers(K).write.parquet(f"{folder}/lists")
        print(json.dumps({"fit": fitted - started, "recommend": time.monotonic() - fitted}))


def main(names: list[str]) -> None:
    path = integer_ratings(tables.synthetic(Path("out/bench/standard/table"), SIZES["standard"]))
    for name in names or MODULES:
        run = measure([sys.executable, "-m", "benchmarks.drop_in", "--program", name, path])
        seconds = ", ".join(f"{step} {taken:.1f} s" for step, taken in run.result.items())
        print(f"{name}: {seconds}, peak {run.peak_gib:.1f} GiB", flush=True)


if __name__ == "__main__":
    program(*sys.argv[2:]) if "--program" in sys.argv else main(sys.argv[1:])
