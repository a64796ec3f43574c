from datetime import date

import numpy as np
import pytest

from recsys_spark.config.recommend import Recommend
from recsys_spark.errors import ConfigError
from recsys_spark.models.factors import FactorModel, embedding_table
from recsys_spark.recommend.published import as_published
from recsys_spark.recommend.stage import recommend
from tests.helpers import brute_force_lists, encoded_pairs, with_shared_limit

USERS, ITEMS = 20, 12
LONER, BLANK, GLUTTON, FILTERED = 0, 1, 2, USERS

random = np.random.default_rng(0)
RATED = random.random((USERS + 1, ITEMS)) < 0.4
RATED[:, 0], RATED[:, 1], RATED[LONER], RATED[FILTERED] = False, True, False, False
RATED[LONER, 0] = True
ALSO_SEEN = ~RATED & (random.random(RATED.shape) < 0.2)
ALSO_SEEN[GLUTTON], ALSO_SEEN[FILTERED, 1] = ~RATED[GLUTTON], True
X, Y = random.integers(1, 3, (USERS, 2)) * [1.0, -1.0], random.integers(-2, 3, (ITEMS, 2)) * 1.0
X[BLANK] = 0


@pytest.fixture(scope="module")
def data(spark):
    def pairs(cells):
        rows = [(f"u{user:02}", f"i{item:02}", 1.0) for user, item in np.argwhere(cells)]
        return spark.createDataFrame(rows, "user string, item string, rating float").cache()

    both = pairs(RATED), pairs(ALSO_SEEN).drop("rating")
    return encoded_pairs(*both)


def lists(spark, data, feedback="implicit", shared_bytes=10**6, **settings):
    sides = (embedding_table(data.engine, side) for side in (X, Y))
    model = FactorModel(*sides, {"name": "als", "feedback": feedback, "rank": 2})
    with recommend(with_shared_limit(data, shared_bytes), model, Recommend(**settings)) as made:
        return sorted(as_published(made, "als", date(2026, 1, 1), "one")[0].frame().collect())


@pytest.mark.parametrize(
    "settings",
    [
        {"k": 4},
        {"k": 4, "shared_bytes": 500},
        {"k": 4, "shared_bytes": 150},
        {"k": 50, "exclude_seen": False},
        {"k": 4, "min_item_ratings": 8},
    ],
    ids=[
        "plain",
        "items in three shares",
        "users joined",
        "k above the catalogue",
        "enough ratings",
    ],
)
def test_equals_brute_force_with_popular_items_for_users_without_a_taste(spark, data, settings):
    popular = [LONER, BLANK, FILTERED]
    scores = np.vstack([X @ Y.T, np.zeros(ITEMS)])
    scores[popular] = RATED.sum(axis=0)
    allowed = ~((RATED | ALSO_SEEN) & settings.get("exclude_seen", True))
    allowed &= RATED.sum(axis=0) >= settings.get("min_item_ratings", 1)
    expected = brute_force_lists(scores, allowed, settings["k"])

    for user, (row, best) in enumerate(zip(lists(spark, data, **settings), expected, strict=True)):
        assert row["items"] == [f"i{item:02}" for item in best]
        assert row["scores"] == scores[user, best].tolist()
        assert row["sources"] == ["popular" if user in popular else "als"] * len(best)


def test_predicted_stars_need_enough_ratings(spark, data):
    with pytest.raises(ConfigError, match=r"No item has 20 ratings.*min_item_ratings"):
        lists(spark, data, feedback="explicit")
