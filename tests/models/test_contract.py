"""What every model does, through the whole pipeline."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.recommendation import ALSModel

from recsys_spark.models.registry import MODELS
from recsys_spark.recommend.predictions import predict
from recsys_spark.stages import steps
from tests.helpers import log_file, read_table, synthetic_ratings

RATINGS = synthetic_ratings(60, 40, seed=0, density=0.2)


def independent_scores(run, name, every_pair):
    """Each user's score for each item: ALSModel's own for a factor model."""
    if name == "popular":
        popularity = read_table(run, "ratings").groupby("item")["rating"].sum()
        rows = [(user, item, popularity[item]) for user, item in every_pair.collect()]
    elif name.endswith("als"):
        users, items = (run.read(f"{side}s").toDF(side, f"{side}_id") for side in ("user", "item"))
        scored = ALSModel.load(str(run.folder / "model")).transform(users.crossJoin(items))
        rows = scored.select("user_id", "item_id", "prediction").collect()
    else:  # test_neighbours.py checks these predictions against brute force
        trained = steps.encoded(run), steps.stored_model(run, run.manifest.model)
        with predict(*trained, every_pair, steps.budget(run)) as scored:
            rows = scored.select("user", "item", "prediction").collect()
    return pd.DataFrame(rows).pivot(index=0, columns=1, values=2)


@pytest.mark.parametrize("name", MODELS)
def test_lists_are_full_unseen_exported_and_score_as_the_saved_model_does(run_job, tmp_path, name):
    model = {"name": name, "rank": 4, "iterations": 2}
    job = {"source": log_file(tmp_path, RATINGS), "model": model, "recommend": {"k": 5}}

    run = run_job(job | {"export": {"json": {}}})

    users, items = (run.read(f"{side}s").selectExpr(f"id as {side}") for side in ("user", "item"))
    predicted = independent_scores(run, name, users.crossJoin(items))
    lists, rated = read_table(run, "recommendations"), read_table(run, "ratings")
    assert sorted(lists["user"]) == sorted(map(str, range(60)))
    for user, listed, scores, sources in lists[["user", "items", "scores", "sources"]].to_numpy():
        unseen = predicted.loc[user].drop(rated["item"][rated["user"] == user])
        assert (len(set(listed)), list(sources)) == (5, [name] * 5)
        assert scores == pytest.approx(unseen[listed].to_numpy(), abs=1e-5)
        if name.endswith("_cf"):  # an item without a score is predicted its mean, which is 1
            unseen = unseen[unseen != 1]
        assert scores == pytest.approx(np.sort(unseen)[::-1][:5], abs=1e-5)
    files = Path(run.folder.shown).glob("json/*.json")
    exported = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {row["user"]: row["items"] for row in exported} == dict(
        zip(lists["user"], lists["items"].map(list), strict=True)
    )
    assert "Most recommended" in Path(run.folder.shown, "report.html").read_text()
