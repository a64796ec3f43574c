import numpy as np
import pandas as pd

from recsys_spark.kernels.due import Pairs, Purchases, fit


def purchases(rows):
    return Purchases(*np.array(sorted(set(rows)), np.int32).T)


def test_the_figures_of_each_pair_equal_pandas():
    random = np.random.default_rng(0)
    bought = purchases(map(tuple, random.integers([9, 6, 30], size=(200, 3))))
    table = pd.DataFrame(bought._asdict())

    for row in pd.DataFrame(Pairs.from_purchases(bought, 40)._asdict()).itertuples():
        own = table[table["users"] == row.users]
        days, visits = own["days"][own["items"] == row.items], own["days"].unique()
        assert (row.counts, row.ages, row.spans) == (len(days), 40 - days.max(), np.ptp(days))
        assert (row.visits, row.visits_since_last) == (len(visits), sum(visits > days.max()))
        assert row.visits_since_first == sum(visits >= days.min())
        np.testing.assert_allclose(row.recent, (0.5 ** ((40 - days) / 14)).sum(), rtol=1e-5)


def test_an_item_that_is_due_comes_before_one_that_was_just_bought():
    """Everyone buys eight items every four weeks, each in a week of its own."""
    weeks = np.random.default_rng(0).integers(4, size=(200, 8))
    rows = [(*at, 7 * (week + 4 * n)) for at, week in np.ndenumerate(weeks) for n in range(6)]
    bought, today = purchases(rows), 7 * 23

    scores = (
        fit(bought, 8, today, 7).scores(Pairs.from_purchases(bought, today)).reshape(weeks.shape)
    )

    assert scores[weeks == 0].min() > scores[weeks > 0].max()
