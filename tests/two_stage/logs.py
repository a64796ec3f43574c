"""Synthetic logs whose last day is 2026-03-28."""

import numpy as np
import pandas as pd

from recsys_spark.two_stage.recent_examples import RecentExamples

USERS, ITEMS, DAYS, EVENTS = 500, 300, 28, 24


def with_trends_and_sequences(seed=0):
    """Half of the events are of an item of the day, and the others follow the user's last item."""
    random = np.random.default_rng(seed)
    moments = np.sort(random.uniform(0, DAYS, (USERS, EVENTS)))
    items = (moments * ITEMS / DAYS + random.normal(0, 20, moments.shape)).astype(int) % ITEMS
    for step in range(1, EVENTS):
        follows = random.random(USERS) < 0.5
        items[follows, step] = (items[follows, step - 1] + 101) % ITEMS
    return _log(moments, items)


def without_signal(seed=0):
    random = np.random.default_rng(seed)
    shape = USERS, EVENTS
    return _log(random.uniform(0, DAYS, shape), random.integers(ITEMS, size=shape))


def _log(moments, items):
    seconds = pd.to_timedelta((moments.reshape(-1) * 86_400).astype(int), "s")
    return pd.DataFrame(
        {
            "user": np.repeat([f"u{user}" for user in range(USERS)], EVENTS),
            "item": [f"i{item}" for item in items.reshape(-1)],
            "time": pd.Timestamp("2026-03-01") + seconds,
        }
    )


def examples_of(run):
    """The main list's stored examples, by cut-off."""
    recent = RecentExamples(0, 10**6, 10**9)
    recent.load(run.folder / "examples/main", run.spark_engine)
    return recent.found


def job_of(log, file):
    log.to_parquet(file, coerce_timestamps="ms")
    source = {"path": str(file), **{name: name for name in log}}
    model = {"rank": 8, "iterations": 2, "alpha": 5, "regularization": 0.5}
    return {"source": source, "model": model, "recommend": {"k": 20}}
