"""Compares `LiveModel` with the night's lists for the same events, and times its calls.

    python -m benchmarks.live_model conf/public/online_retail.yaml

The source must be one CSV file.
"""

import sys
import tempfile
import time

import numpy as np
import pandas as pd

from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.live import LiveModel
from recsys_spark.pipeline.runner import run_stages

USERS, K = 500, 20


def compare(output: str, run_id: str, events: pd.DataFrame, user_column: str) -> None:
    night = pd.read_parquet(f"{output}/runs/{run_id}/recommendations").set_index("user")["items"]
    model, by_user = LiveModel(output), events.groupby(user_column)
    overlaps, seconds = [], []
    for user, items in night.sample(USERS, random_state=0).items():
        own, started = by_user.get_group(user), time.perf_counter()
        listed = model.recommend(own, K)
        seconds.append(time.perf_counter() - started)
        overlaps.append(len(set(dict(listed)) & set(items[:K])) / K)
    median, slow = 1000 * np.quantile(seconds, [0.5, 0.99])
    print(f"{np.mean(overlaps):.1%} of the night's first {K} items, for {USERS} users")
    print(f"{median:.1f} ms a call at the median, and {slow:.1f} ms at the 99th percentile")


def main(configs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as output:
        loaded = load_config(configs, [f"output.path={output}"])
        with spark_session(loaded.config.session) as spark:
            run = run_stages(spark, loaded)
        print("Sources:", *run.manifest.ranker.used)
        source = loaded.config.source
        events = pd.read_csv(source.path, dtype={source.user: str, source.item: str})
        compare(output, run.id, events, source.user)


if __name__ == "__main__":
    main(sys.argv[1:])
