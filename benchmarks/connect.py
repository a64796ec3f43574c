"""python -m benchmarks.connect [NAME...]: the standard table on a Spark Connect server.

The server runs in a process of its own, and is started before the clock. Its tasks compile their
kernels afresh. `stock` is the stock job in a classic session, and `mllib-fit` runs on the server.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks import contenders, tables
from benchmarks.__main__ import SIZES
from benchmarks.contenders import MODEL
from benchmarks.drop_in import MODULES, integer_ratings
from benchmarks.processes import measure
from tests.connect.server import ConnectServer

FOLDER = Path(os.environ.get("RECSYS_SPARK_BENCH", "out/bench")).resolve() / "standard"


@contextmanager
def _server() -> Iterator[ConnectServer]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        server = ConnectServer(Path(folder), memory="8g")
        try:
            yield server.ready()
        finally:
            server.kill()


def _job(run: Callable[..., contenders.Figures]) -> str:
    with _server() as server:
        found = run(f"spark.spark.remote={server.url}")
        peak = server.largest_worker() / 2**30
    return f"{json.dumps(found.seconds)}, NDCG@20 {found.ndcg:.4f}, largest task {peak:.2f} GiB"


def _fit(name: str, table: Path) -> str:
    with _server() as server:
        arguments = "--program", name, server.url, integer_ratings(table)
        return json.dumps(measure([sys.executable, "-m", "benchmarks.connect", *arguments]).result)


def program(name: str, url: str, path: str) -> None:
    spark = SparkSession.builder.remote(url).getOrCreate()
    als = import_module(MODULES[name]).ALS(implicitPrefs=True, rank=MODEL["rank"], seed=0)
    als.setAlpha(MODEL["alpha"]).setRegParam(MODEL["regularization"])
    ratings = spark.read.parquet(path).cache()
    ratings.count()
    started = time.monotonic()
    als.setMaxIter(MODEL["iterations"]).fit(ratings)
    print(json.dumps({"fit": time.monotonic() - started}))


def main(names: list[str]) -> None:
    table, work = tables.synthetic(FOLDER / "table", SIZES["standard"]), FOLDER / "connect"
    studies: dict[str, Callable[[], object]] = {
        "als": lambda: _job(lambda remote: contenders.ours(table, work, remote)),
        "first-night": lambda: _job(lambda remote: contenders.default_job(table, work, 1, remote)),
        "drop-in-fit": lambda: _fit("ours", table),
        "mllib-fit": lambda: _fit("stock", table),
        "stock": lambda: contenders.Peers(table, work).stock(10).seconds,
    }
    for name in names or studies:
        print(f"{name}: {studies[name]()}", flush=True)


if __name__ == "__main__":
    program(*sys.argv[2:]) if "--program" in sys.argv else main(sys.argv[1:])
