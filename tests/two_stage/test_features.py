"""The features of a user's habits against plain loops, and how the examples are weighed."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from recsys_spark.dataset.content import ItemContent
from recsys_spark.dataset.histories import History
from recsys_spark.kernels.lists import Ragged
from recsys_spark.two_stage import content_features, novelty_features
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.fitting import fit_trees
from recsys_spark.two_stage.novelty_features import ITEM_AGE, SHARE_OF_RATINGS

ITEMS, LAST_DAY = 12, 100


def habits(own, item, ages, shares, authors):
    """`own` maps the user's items to the ages of their ratings."""
    latest, same = min(own.values()), [i for i in range(ITEMS) if authors[i] == authors[item]]
    weights = [2 ** ((latest - age) / 14) for age in own.values()]
    usual = np.average([np.log(shares[i]) for i in own], weights=weights)
    early = {i: ages[i] - own[i] < 2 for i in own}
    read = [i for i in own if i in same]
    of_author = {
        "user's count of the author": sum(2 ** (-own[i] / 7) for i in read),
        "user's lasting count of the author": sum(2 ** (-own[i] / 30) for i in read),
        "user's early ratings of the author": sum(2 ** (-own[i] / 14) * early[i] for i in read),
        "user's share of the author's items": len(read) / (len(same) + 1),
        "user's share of the author's new items": sum(2 ** (-ages[i] / 30) for i in read)
        / (sum(2 ** (-ages[i] / 30) for i in same) + 1),
    }
    return {f"{name} (catalogue)": value for name, value in of_author.items()} | {
        "user's usual popularity": usual,
        "item's popularity against the user's usual": np.log(shares[item]) - usual,
        "user's share of early ratings": np.average([*early.values()], weights=weights),
        "item's age at the user's last rating": ages[item] - latest,
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_features_of_habits_equal_plain_loops(seed):
    random = np.random.default_rng(seed)
    ages, shares = (40 * random.random(ITEMS, "f") + 5), random.dirichlet(np.ones(ITEMS))
    authors = random.choice([*"abc"], ITEMS)
    users = []
    for size in (6, 0, 1, 4):
        rated = {i: ages[i] - 4 * random.random() for i in random.choice(ITEMS, size, False)}
        users.append(dict(sorted(rated.items(), key=lambda each: -each[1])))
    exact = np.array([age for own in users for age in own.values()], "f")
    history = History(
        np.cumsum([0, *map(len, users)]),
        np.array([item for own in users for item in own], "i"),
        np.ones_like(exact),
        (LAST_DAY - exact).astype("i"),
        exact,
    )
    wanted = Ragged(np.array([0, 1, 1, 2, 3]) * ITEMS, np.tile(np.arange(ITEMS, dtype="i"), 3))
    content = ItemContent(pa.record_batch({"labels_author": [[a] for a in authors]}), ITEMS)
    columns = content_features.item_columns(content, shares, shares, ages)
    items = pa.record_batch({ITEM_AGE: ages, SHARE_OF_RATINGS: shares.astype("f"), **columns})

    found = novelty_features.build_features(history, wanted, items, LAST_DAY)
    found |= content_features.pair_features(history, wanted, items, None, LAST_DAY)

    rows = [habits(own, i, ages, shares, authors) for own in users if own for i in range(ITEMS)]
    for name in rows[0]:
        assert found[name]() == pytest.approx([row[name] for row in rows], abs=1e-4), name


def test_a_few_busy_users_do_not_outweigh_many_others_and_a_score_is_the_log_odds():
    """A fifth of the users give most likes, and want the opposite of what the others want."""
    random, users, items = np.random.default_rng(0), 2000, 50
    is_busy = np.arange(users) % 5 == 0
    kind, level = np.tile(np.arange(items) % 2, users), np.ones(users * items, "f")
    chances = np.where(is_busy.repeat(items), 0.5 * kind, 0.05 * (1 - kind))
    labels, relevant = random.random(users * items) < chances, np.where(is_busy, 20, 1)
    cases = pa.array(map(str, range(users))), random.random(users), relevant
    features = {"kind": kind.astype("f")}
    examples = Examples(*cases, np.arange(users + 1) * items, labels, level, features)

    ranker = fit_trees(examples, np.ones_like(labels), 0).ranker

    scores = ranker.scores(lambda _: np.array([0, 1], "f"), 2)
    weights = np.where(is_busy, 1 / sum(1 / np.log2(np.arange(20) + 2)), 1).repeat(items)
    expected = [np.average(labels[kind == k], weights=weights[kind == k]) for k in (0, 1)]
    assert labels[kind == 1].mean() > labels[kind == 0].mean() and scores[0] > scores[1]
    assert expit(scores) == pytest.approx(expected, rel=0.05)
