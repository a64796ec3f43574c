import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from recsys_spark.kernels.trees import score_forest
from recsys_spark.two_stage import rankers
from recsys_spark.two_stage.fitting import convert_forest


@pytest.mark.parametrize(("leaves", "rows"), [(2, 1), (12, 5000), (40, 129)])
def test_scores_equal_the_librarys_also_at_the_thresholds(leaves, rows):
    random = np.random.default_rng(leaves)
    table = random.normal(size=(3000, 5)).astype(np.float32)
    labels = table[:, 0] * table[:, 1] + table[:, 2] + random.normal(size=3000) > 1
    library = HistGradientBoostingClassifier(max_iter=20, max_leaf_nodes=leaves).fit(table, labels)
    forest, gains = convert_forest(library)
    stored = rankers.parse(rankers.as_text(rankers.Trees(list("abcde"), forest))).forest
    # Every value is a threshold of its feature, or the float next to one.
    columns = [
        random.choice(np.append(forest.thresholds[forest.features == at], np.float32(0)), rows)
        for at in range(5)
    ]
    columns = [
        np.nextafter(each, each + random.integers(-1, 2, rows).astype("f4")) for each in columns
    ]

    expected = library.decision_function(np.column_stack(columns))

    assert score_forest(stored, columns, rows) == pytest.approx(expected, abs=1e-5)
    usual, parts = stored.contributions(np.column_stack(columns)[0])
    assert usual + parts.sum() == pytest.approx(expected[0], abs=1e-5)
    assert usual == pytest.approx(library.decision_function(table).mean(), abs=1e-4)
    assert gains[:3].sum() > 3 * gains[3:].sum()


def test_trees_that_are_only_a_leaf_score_every_row_alike():
    table, labels = np.zeros((50, 1)), np.arange(50) < 10
    library = HistGradientBoostingClassifier(max_iter=3).fit(table, labels)
    assert score_forest(convert_forest(library)[0], [], 3) == pytest.approx([np.log(10 / 40)] * 3)
