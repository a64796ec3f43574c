from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recsys_spark.config.model import ModelConfig
from recsys_spark.config.schema import Recommend
from recsys_spark.engine import arrow
from recsys_spark.models.neighbours import blocks
from recsys_spark.models.sparse import rows_of
from recsys_spark.recommend.predictions import predict
from recsys_spark.recommend.stage import recommend
from tests.helpers import dense_similarities, encoded, synthetic_ratings

RATINGS = synthetic_ratings(40, 30, seed=0, density=0.3, signed=True)
RATINGS.data += np.random.default_rng(0).random(RATINGS.nnz, np.float32) * (RATINGS.data != 0)


@pytest.fixture(scope="module")
def data(spark):
    return encoded(spark, RATINGS)


def as_dense(features, size):
    batch = arrow.collect(features).sort_by("index")
    starts, columns, values = rows_of(batch["features"])
    return sparse.csr_array((values, columns, starts), (size, size)).toarray()


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
@pytest.mark.parametrize("name", ["item_cf", "user_cf"])
@pytest.mark.slow
def test_scores_equal_brute_force(spark, data, workspace, name, feedback):
    values, stored = RATINGS.toarray().astype(float), np.zeros(RATINGS.shape, bool)
    stored[RATINGS.tocoo().coords] = True
    present = stored if feedback == "explicit" else values != 0
    turn = np.transpose if name == "item_cf" else np.asarray
    alike = dense_similarities(turn(values), turn(present), "cosine", 3, feedback == "implicit")
    alike[alike < np.sort(alike)[:, [-5]]] = 0
    expected = turn(alike @ turn(values))
    if feedback == "explicit":
        weights = turn(alike @ turn(present))
        expected = np.divide(expected, weights, np.full_like(weights, np.nan), where=weights > 0)
    else:
        expected[expected <= 0] = np.nan
    config = ModelConfig(
        name=name, feedback=feedback, similarity="cosine", neighbours=5, shrink=3, blocks=3
    )
    in_shares = replace(workspace.budget, broadcast_bytes=4000)
    pairs = [(f"u{user:06}", f"i{item:06}") for user, item in np.ndindex(40, 31)]

    with config.spec.trained(data, workspace) as model:
        with recommend(data, model, Recommend(k=4, min_item_ratings=1), in_shares) as made:
            lists = sorted(made.frame().collect())
        every_pair = spark.createDataFrame(pairs, "user string, item string")
        with predict(data, model, every_pair, in_shares) as predicted:
            table = pd.DataFrame(predicted.select("user", "item", "prediction").collect())

    for user, row in enumerate(lists):
        unseen = expected[user][~stored[user]]
        best = -np.sort(-unseen[~np.isnan(unseen)])[:4]
        learned = [int(item[1:]) for item in row["items"][: row.sources.count(0)]]
        assert row.scores[: len(learned)] == pytest.approx(best, abs=1e-4)
        assert expected[user, learned] == pytest.approx(best, abs=1e-4)
    # The last item is unknown.
    expected = np.where(np.isnan(expected), values.sum(axis=0) / stored.sum(axis=0), expected)
    expected = np.column_stack([expected, np.full(40, RATINGS.data.mean())])
    assert table.pivot(index=0, columns=1).to_numpy() == pytest.approx(expected, abs=1e-4)


def test_an_item_that_everyone_saw_links_only_a_sample_of_them(spark, workspace):
    matrix = np.zeros((400, 201), np.float32)
    matrix[:, 200], matrix[np.arange(400), np.arange(400) // 2] = 1, 1
    config = ModelConfig(
        name="user_cf", neighbours=400, max_links=40, similarity="jaccard", shrink=0
    )

    with config.spec.trained(encoded(spark, sparse.csr_array(matrix)), workspace) as model:
        alike = as_dense(model.user_embeddings, 400)

    sampled = (alike > 0).sum(axis=0) > 1
    assert 25 < sampled.sum() < 55
    # Each user still finds the one who shares their rare item.
    assert alike[np.arange(400) ^ 1, np.arange(400)] == pytest.approx(np.where(sampled, 1, 1 / 3))


def test_sampled_long_rows_estimate_the_similarity(spark, workspace, monkeypatch):
    monkeypatch.setattr(blocks, "LONGEST_ROW", 500)
    matrix = np.random.default_rng(0).random((4000, 4)) < [1, 0.6, 0.3, 0.1]
    data = encoded(spark, sparse.csr_array(matrix))

    with ModelConfig(name="item_cf", similarity="cosine", shrink=0).spec.trained(
        data, workspace
    ) as model:
        alike = as_dense(model.item_embeddings, 4)

    exact = dense_similarities(matrix.T * 1.0, matrix.T, "cosine", 0, True)
    assert 1e-3 < abs(alike - exact).max() < 0.08
