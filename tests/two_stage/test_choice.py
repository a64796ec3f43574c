"""What `auto` chooses, on synthetic examples."""

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.two_stage.choice import best_source, choose, decide
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.features import rank_feature
from tests.helpers import trec_metrics

USERS, ITEMS = 600, 40


def examples_with(odds_of, seed=0):
    """Three sources rank the same items at random. `odds_of` gives each one's chance of a hit."""
    random = np.random.default_rng(seed)
    ranks = random.random((3, USERS, ITEMS)).argsort().reshape(3, -1)
    features = {
        rank_feature(label): (10 / (own + 10)).astype(np.float32)
        for label, own in zip(("als", "hot", "junk"), ranks, strict=True)
    }
    features["flag"] = random.integers(2, size=USERS * ITEMS).astype(np.float32)
    labels = random.random(USERS * ITEMS) < odds_of(*features.values())
    relevant = labels.reshape(USERS, ITEMS).sum(axis=1) + 1
    return Examples(
        pa.array(map(str, range(USERS))),
        random.random(USERS),
        relevant,
        np.arange(USERS + 1) * ITEMS,
        labels,
        np.ones(len(labels), np.float32),
        features,
    )


def test_ndcg_agrees_with_ir_measures():
    examples = examples_with(lambda als, *_: als / 5)
    scores = examples.features[rank_feature("als")]
    orders, labels = (-scores).reshape(USERS, -1).argsort(), examples.labels.reshape(USERS, -1)
    lists = {str(user): list(map(str, row)) for user, row in enumerate(orders)}
    wanted = {
        str(user): ["gone", *map(str, np.flatnonzero(row))] for user, row in enumerate(labels)
    }
    assert examples.ndcg(scores) == pytest.approx(trec_metrics(lists, wanted, 20)["ndcg@20"])


@pytest.mark.parametrize(
    ("odds_of", "chosen", "used"),
    [
        (lambda als, hot, junk, flag: 0.05, "als", ["als"]),
        (lambda als, hot, junk, flag: hot**3 / 2, "hot", ["hot"]),
        (lambda als, hot, junk, flag: (als**3 + hot**3) / 3, "blend", ["als", "hot"]),
        (lambda als, hot, junk, flag: np.where(flag, als, hot) ** 4, "gbdt", ["als", "hot"]),
    ],
)
def test_the_simplest_that_suits_the_signal_is_chosen(odds_of, chosen, used):
    ranker, summary, _ = choose(examples_with(odds_of), "auto", None, 0, {})
    assert (summary.chosen, summary.used) == (chosen, used)
    assert (ranker is None, summary.gain is None) == (chosen == "als",) * 2
    assert chosen == "als" or summary.gain.low > 0


@pytest.mark.parametrize("is_noise", [True, False])
def test_the_catalogue_stays_only_if_it_adds_to_the_rest(is_noise):
    examples = examples_with(
        lambda als, hot, junk, flag: (als**3 + hot**3) / 3 * (flag + is_noise > 0)
    )
    examples.features["flag (catalogue)"] = examples.features.pop("flag")

    summary = choose(examples, "gbdt", None, 0, {}, ["junk"]).summary

    assert ("flag (catalogue)" in summary.importances) != is_noise
    assert ("junk" in summary.ndcg) != is_noise and {"als", "hot"} <= set(summary.source_weights)


def test_a_costly_source_must_add_more():
    examples = examples_with(lambda als, hot, junk, flag: als**3 / 2 + hot**3 / 4)
    used = [choose(examples, "blend", None, 0, {"hot": cost}).summary.used for cost in (1, 20)]
    assert ["hot" in each for each in used] == [True, False]


@pytest.mark.parametrize("label", ["other", "new_releases"])
def test_any_source_but_that_of_new_releases_may_be_served_alone(label):
    examples = examples_with(lambda als, hot, junk, flag: hot**3)
    examples.features[rank_feature(label)] = examples.features.pop(rank_feature("hot"))
    for summary in (best_source(examples, "")[1], choose(examples, "auto", None, 0, {}).summary):
        assert (summary.chosen == label) == (label == "other")


def test_noise_is_seldom_a_gain_and_does_not_replace_the_live_choice():
    random, users = np.random.default_rng(0), np.arange(500)
    labels = "als", "a", "b", "c", "blend", "gbdt"
    nights = [dict(zip(labels, random.random((6, 500)), strict=True)) for _ in range(200)]
    assert sum(decide(ndcg, users, None)[0] != "als" for ndcg in nights) <= 10

    for ndcg in nights:
        ndcg["blend"], ndcg["gbdt"] = ndcg["blend"] + 0.2, ndcg["gbdt"] + 0.2
    afresh, kept = ([decide(ndcg, users, live)[0] for ndcg in nights] for live in (None, "gbdt"))
    assert afresh.count("blend") > 150 and kept.count("gbdt") > 190
    assert {decide(ndcg, users, "a")[0] for ndcg in nights} == {"blend", "gbdt"}
