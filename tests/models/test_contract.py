"""Takes every registered model through the whole pipeline. A new one needs an entry in ORACLES."""

import pandas as pd
import pytest
from pyspark.ml.recommendation import ALSModel

from recsys_spark.models.registry import MODELS
from tests.helpers import as_on_a_cluster, dense_similarities
from tests.models.contract import check_contract, job_for, ratings_of


def by_mllib(run):
    users, items = (run.read(f"{side}s").toDF(side, f"{side}_id") for side in ("user", "item"))
    scored = ALSModel.load(str(run.folder / "model")).transform(users.crossJoin(items))
    rows = scored.select("user_id", "item_id", "prediction").collect()
    return pd.DataFrame(rows).pivot(index=0, columns=1, values=2)


def from_similar_rows(ratings):
    """By brute force. There are fewer rows than the neighbours that each may keep."""
    values = ratings.to_numpy()
    scores = dense_similarities(values, values != 0, "cosine", 10, True) @ values
    return pd.DataFrame(scores, ratings.index, ratings.columns).where(scores > 0)


ORACLES = {
    "als": by_mllib,
    "mllib_als": by_mllib,
    "item_cf": lambda run: from_similar_rows(ratings_of(run).T).T,
    "user_cf": lambda run: from_similar_rows(ratings_of(run)),
    "popular": lambda run: 0 * ratings_of(run) + ratings_of(run).sum(),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_lists_are_full_unseen_exported_and_the_best_by_an_oracle(spark, run_job, tmp_path, name):
    with as_on_a_cluster(spark):
        run = run_job(job_for({"name": name, "rank": 4, "iterations": 2}, tmp_path))
    check_contract(run, name, ORACLES[name](run))
