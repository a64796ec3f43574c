"""What every model must do, checked on a finished run against scores computed another way."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import log_file, read_table, synthetic_ratings

RATINGS = synthetic_ratings(60, 40, seed=0, density=0.2)
K = 5


def job_for(model, folder):
    source = log_file(folder, RATINGS)
    return {"source": source, "model": model, "recommend": {"k": K}, "export": {"json": {}}}


def check_contract(run, name, expected):
    """`expected` has the scores of users x items by id, with NaN where the model has none."""
    lists, rated = read_table(run, "recommendations"), read_table(run, "ratings")
    assert sorted(lists["user"]) == sorted(map(str, range(60)))
    for user, listed, scores, sources in lists[["user", "items", "scores", "sources"]].to_numpy():
        unseen = expected.loc[user].drop(rated["item"][rated["user"] == user]).dropna()
        assert (len(set(listed)), list(sources)) == (K, [name] * K)
        assert scores == pytest.approx(unseen[listed].to_numpy(), abs=1e-5)
        assert scores == pytest.approx(np.sort(unseen)[::-1][:K], abs=1e-5)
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
