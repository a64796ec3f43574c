"""Synthetic shop logs with several behaviours, as kinds of event or as counter columns."""

import numpy as np
import pandas as pd

BEHAVIOURS = ["view", "cart", "share", "buy"]
PLANTED = {"view": 0.02, "cart": 0.3, "share": 0.1}  # the chance that a purchase follows


def with_planted_conversions(users=600, seed=0):
    """Behaviours fall in the first 20 days of March 2026, and the purchases on days 21 to 28."""
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(users), 24)
    items = owners % 5 * 60 + np.concatenate([random.permutation(60)[:24] for _ in range(users)])
    actions = random.choice(list(PLANTED), len(owners))
    first = pd.DataFrame({"user": owners, "item": items, "action": actions})
    bought = first[random.random(len(first)) < first["action"].map(PLANTED)].assign(action="buy")
    days = np.append(random.integers(20, size=len(first)), random.integers(20, 28, len(bought)))
    log = pd.concat([first, bought], ignore_index=True).astype(str)
    return log.assign(time=pd.Timestamp("2026-03-01") + pd.to_timedelta(days, "D"))


def job_of(log, file, form):
    """With counters and no times, a pair's behaviours share one row."""
    weights = dict.fromkeys(BEHAVIOURS, 1)
    ratings = {"events": {"column": "action", "weights": weights}}
    if form == "counters":
        keys = [name for name in log if name != "action"]
        log = pd.get_dummies(log, "", "", columns=["action"], dtype=int).groupby(keys).sum()
        log, ratings = log.reset_index(), {"weights": weights}
    log.to_parquet(file, coerce_timestamps="ms")
    columns = {name: name for name in ("user", "item", "time") if name in log}
    return {
        "source": {"path": str(file), **columns},
        "ratings": ratings | {"target": ["Buy"]},
        "model": {"rank": 8, "iterations": 2, "alpha": 5, "regularization": 0.5},
        "recommend": {"k": 20, "exclude_seen": ["buy"]},
    }
