import numpy as np

from recsys_spark.kernels import thompson


def test_win_shares_are_those_of_real_gamma_draws():
    random = np.random.default_rng(0)
    shapes = np.array([[1.0, 1, 1, 1], [1, 3, 40, 9], [0.5, 2, 2, 300]])
    rates = np.array([[1.0, 1, 1, 1], [1, 2, 25, 12], [2, 2, 4, 280]])
    draws = random.gamma(shapes, 1 / rates, (100_000, 3, 4)).argmax(axis=2)
    wanted = [np.bincount(each, minlength=4) / len(each) for each in draws.T]
    found = thompson.win_shares(shapes, rates, random.standard_normal((100_000, 4)))
    np.testing.assert_allclose(found, wanted, atol=0.012)


def test_each_propensity_is_the_frequency_of_its_draw_given_the_earlier_ones():
    weights = np.tile([3.0, 0, 1, 6], (100_000, 1))
    arms, propensities = thompson.draw(weights, np.random.default_rng(0).random((100_000, 4)))
    assert (np.sort(arms[:, :3]) == [0, 2, 3]).all() and not propensities[:, 3].any()
    orders, first, counts = np.unique(arms[:, :3], axis=0, return_index=True, return_counts=True)
    assert len(orders) == 6
    np.testing.assert_allclose(counts / 100_000, propensities[first, :3].prod(axis=1), atol=0.004)
