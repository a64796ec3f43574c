"""What every model must do, checked on a finished run against scores computed another way."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import log_file, read_table, synthetic_ratings

RATINGS = synthetic_ratings(60, 40, seed=0, density=0.2)
K = 5


def job_for(model, folder, exclude_seen=True):
    """Each rating is one event, at its own hour of the 30 days up to 2026-03-30."""
    source = log_file(folder, RATINGS)
    log = pd.read_parquet(source["path"])
    hours = pd.to_timedelta(np.random.default_rng(0).permutation(720)[: len(log)], "h")
    log.assign(time=pd.Timestamp("2026-03-01") + hours).to_parquet(
        source["path"], coerce_timestamps="ms"
    )
    lists = {"k": K, "exclude_seen": exclude_seen}
    return {
        "source": source | {"time": "time"},
        "model": model,
        "recommend": lists | {"recent_popularity": False},
        "export": {"json": {}},
    }


def check_contract(run, name, expected):
    """`expected` has the scores of users x items by id, with NaN where the model has none."""
    lists, rated = read_table(run, "recommendations"), read_table(run, "ratings")
    assert sorted(lists["user"]) == sorted(map(str, range(60)))
    for user, listed, scores, sources in lists[["user", "items", "scores", "sources"]].to_numpy():
        seen = (
            rated["item"][rated["user"] == user]
            if run.manifest.config["recommend"]["exclude_seen"]
            else []
        )
        unseen = expected.loc[user].drop(seen).dropna()
        own = min(K, len(unseen))
        assert (len(set(listed)), list(sources)) == (K, [name] * own + ["popular"] * (K - own))
        assert scores[:own] == pytest.approx(unseen[listed[:own]].to_numpy(), abs=1e-5)
        assert scores[:own] == pytest.approx(np.sort(unseen)[::-1][:own], abs=1e-5)
    files = Path(run.folder.shown).glob("json/*.json")
    exported = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {row["user"]: row["items"] for row in exported} == dict(
        zip(lists["user"], lists["items"].map(list), strict=True)
    )
    assert "Most recommended" in Path(run.folder.shown, "report.html").read_text()


def ratings_of(run):
    """The run's ratings as a table of users x items, by id."""
    ratings = read_table(run, "ratings")
    return ratings.pivot(index="user", columns="item", values="rating").fillna(0).astype(float)
