from itertools import combinations

import numpy as np
import pytest
from pyspark.sql import functions as F
from scipy import stats

from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.evaluation.metrics import error_metrics, ranking_metrics
from recsys_spark.kernels.ratios import ratio, ratio_sums
from recsys_spark.recommend import beyond_accuracy
from recsys_spark.recommend.beyond_accuracy import ListSample, item_coverage
from tests.helpers import trec_metrics

SOURCES = "array_repeat(if(size(items) > 5, 'als', 'popular'), size(items))"


def random_lists(seed, users, shortest, longest):
    random = np.random.default_rng(seed)
    sizes = random.integers(shortest, longest + 1, users)
    return {f"u{u}": [f"i{i}" for i in random.permutation(30)[:n]] for u, n in enumerate(sizes)}


def as_frame(spark, lists, column="items"):
    return spark.createDataFrame(lists.items(), f"user string, {column} array<string>")


def test_ranking_metrics_agree_with_ir_measures_and_with_counting(spark):
    lists, wanted = random_lists(0, 90, 0, 12), random_lists(1, 100, 1, 9)
    frame = as_frame(spark, lists).withColumn("sources", F.expr(SOURCES))

    found = ranking_metrics(
        from_frame(frame), from_frame(as_frame(spark, wanted, "wanted")), [1, 10]
    )

    for k in (1, 10):
        for name, per_user in trec_metrics(lists, wanted, k).items():
            low, high = stats.ttest_1samp(per_user, 0).confidence_interval()
            expected = {"value": np.mean(per_user), "low": max(low, 0), "high": high}
            assert found[name].model_dump() == pytest.approx(expected), name
    shown = {(user, item) for user in wanted for item in lists.get(user, [])[:10]}
    relevant = {(user, item) for user in wanted for item in wanted[user]}
    without = sum(not lists.get(user) for user in wanted)
    hits = len(shown & relevant)
    precision, recall = hits / (len(shown) + 10 * without), hits / len(relevant)
    assert found["pooled_precision@10"].value == pytest.approx(precision)
    assert found["pooled_recall@10"].value == pytest.approx(recall)
    assert found["pooled_f1@10"].value == pytest.approx(stats.hmean([precision, recall]))
    assert found["user_coverage"].value == pytest.approx(1 - without / 100)
    assert found["personal_coverage"].value == sum(len(each) > 5 for each in lists.values()) / 100


def test_errors_are_over_pairs(spark):
    random = np.random.default_rng(0)
    users, ratings, guesses = random.geometric(0.1, 300), *random.normal(size=(2, 300))
    rows = zip(users.tolist(), ratings.tolist(), guesses.tolist(), strict=True)
    found = error_metrics(
        from_frame(spark.createDataFrame(rows, "user int, rating double, prediction double"))
    )
    assert found["rmse"].value == pytest.approx(np.sqrt(np.mean((ratings - guesses) ** 2)))
    assert found["mae"].value == pytest.approx(np.mean(abs(ratings - guesses)))
    assert found["rmse"].low < found["rmse"].value < found["rmse"].high


def test_intervals_of_pooled_ratios_cover_the_truth_when_users_differ():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        pairs = random.geometric(0.1, 400)
        found = ratio(*ratio_sums(random.binomial(pairs, random.beta(1, 4, 400)), pairs))
        covered += found["low"] <= 0.2 <= found["high"]
    assert 930 <= covered <= 970


def test_variety_equals_brute_force_and_a_sample_estimates_it(spark, monkeypatch):
    lists, before = random_lists(0, 300, 1, 8), random_lists(1, 250, 5, 5)
    tops = [set(items[:5]) for items in lists.values()]
    overlap = np.mean([len(a & b) / len(a | b) for a, b in combinations(tops, 2)])
    pairs = [(set(lists[user][:5]), before[user]) for user in before]
    change = np.mean([len(now - set(then[: len(now)])) / len(now) for now, then in pairs])

    def measure():
        now, then = (
            ListSample.from_lists(as_frame(spark, each), 300, 8) for each in (lists, before)
        )
        return len(now.users), now.metrics(then, [5])

    size, found = measure()
    assert size == 300
    assert (found["dispersion@5"].value, found["change@5"].value) == pytest.approx(
        (overlap, change)
    )

    monkeypatch.setattr(beyond_accuracy, "_SAMPLED_USERS", 100)
    size, found = measure()
    assert 70 < size < 130
    assert found["dispersion@5"].low < overlap < found["dispersion@5"].high
    assert found["change@5"].low < change < found["change@5"].high

    coverage = item_coverage(as_frame(spark, {"a": ["x", "y"], "b": ["x", "z"]}), 4, [1, 2])
    assert [each.value for each in coverage.values()] == [0.25, 0.75]
