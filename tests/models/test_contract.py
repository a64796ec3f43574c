"""What every model does, through the whole pipeline."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.recommendation import ALSModel

from recsys_spark.models.registry import MODELS
from tests.helpers import read_table, synthetic_ratings


@pytest.mark.parametrize("name", MODELS)
def test_lists_are_full_unseen_and_score_as_the_saved_model_does(spark, run_job, tmp_path, name):
    entries = synthetic_ratings(60, 40, seed=0, density=0.2).tocoo()
    log = pd.DataFrame({"user": entries.row, "item": entries.col}).astype(str)
    log.to_parquet(tmp_path / "log.parquet")
    source = {"path": str(tmp_path / "log.parquet"), "user": "user", "item": "item"}
    model = {"name": name, "rank": 4, "iterations": 2}

    run = run_job({"source": source, "model": model, "recommend": {"k": 5}})

    saved = ALSModel.load(str(run.folder / "model"))
    users, items = (
        run.read(side).toDF(side[:-1], f"{side[:-1]}_id") for side in ("users", "items")
    )
    predicted = pd.DataFrame(
        saved.transform(users.crossJoin(items)).select("user_id", "item_id", "prediction").collect()
    ).pivot(index=0, columns=1, values=2)
    lists = read_table(run, "recommendations")
    assert sorted(lists["user"]) == sorted(set(log["user"]))
    for user, listed, scores, sources in lists[["user", "items", "scores", "sources"]].to_numpy():
        unseen = predicted.loc[user].drop(log["item"][log["user"] == user])
        assert scores == pytest.approx(unseen[listed].to_numpy(), abs=1e-5)
        assert scores == pytest.approx(np.sort(unseen)[::-1][:5], abs=1e-5)
        assert list(sources) == [name] * 5
