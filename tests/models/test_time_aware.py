import numpy as np
import pandas as pd
import pytest
from pyspark.ml.recommendation import ALSModel

from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.recommend.predictions import predict
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from tests.helpers import read_table


@pytest.mark.slow
def test_lists_follow_tastes_as_of_the_date(spark, run_job, tmp_path):
    """Everyone turns from even items to odd ones, or the reverse, over 300 days."""
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((60, 60)) < 0.7)
    back = random.integers(300, size=len(users))
    stars = 3 + np.where((users + items) % 2, 2, -2) * (1 - back / 150)
    days = pd.Timestamp("2026-03-15") - pd.to_timedelta(back, "D")
    log = pd.DataFrame({"user": users, "item": items, "t": days.astype(str), "stars": stars})
    log.to_parquet(tmp_path / "log.parquet")
    source = {"path": str(tmp_path / "log.parquet"), "user": "user", "item": "item", "time": "t"}
    model = {"feedback": "explicit", "time": True, "rank": 2, "regularization": 0.02}
    job = {"source": source, "ratings": {"column": "stars"}, "recommend": {"k": 2}}

    run = run_job(job | {"model": model | {"solver": "cholesky", "iterations": 5}})

    assert (np.diff(run.manifest.model["objectives"]) < 0).all()
    lists = read_table(run, "recommendations").explode(["items", "scores"])
    assert ((lists["user"].astype(int) + lists["items"].astype(int)) % 2).mean() > 0.95
    indices = [read_table(run, side).set_index("id")["index"] for side in ("users", "items")]
    first = lists.iloc[0]
    pair = [(int(indices[0][first["user"]]), int(indices[1][first["items"]]))]
    saved = ALSModel.load(str(run.folder / "model"))
    score = saved.transform(spark.createDataFrame(pair, "user int, item int")).first().prediction
    assert abs(score - first["scores"]) < 1e-4
    trained = open_dataset(run), models.load(run, run.spark_engine)
    with predict(*trained, from_frame(run.read("ratings").drop("time"))) as predicted:
        scored = to_frame(predicted)
        error = scored.selectExpr("sqrt(avg(pow(rating - prediction, 2)))").first()[0]
    assert error < 0.4 < stars.std()
