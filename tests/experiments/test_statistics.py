import numpy as np
import pytest
from scipy import stats

from recsys_spark.experiments.moments import Moments
from recsys_spark.experiments.statistics import TERMS, compare_all

RUNS, USERS = 1000, 1500


def group(random, lifts, spread):
    """Users who differ widely in activity and click rate, and keep both from period to period."""
    activity, rate = random.lognormal(2, spread, USERS), random.beta(1.2, 12, USERS)
    shown = random.poisson(activity[:, None] * [1, 1.3, 0.8, 0.5, 0.5])
    odds = rate[:, None] * [1, 1.1, 0.9, 1, 1] * (1 + np.array(lifts))
    users = np.stack([random.binomial(shown, np.minimum(odds, 1)), shown], axis=2)
    return Moments.from_users(users.reshape(USERS, -1).astype(float))


def simulate(lift, spread):
    random, lifts = np.random.default_rng(0), ([0, 0, lift, lift, 0], [0, lift, 0, lift, 0])
    runs = [compare_all(*(group(random, each, spread) for each in lifts)) for _ in range(RUNS)]
    return {name: [run[name] for run in runs] for name in TERMS}


@pytest.mark.parametrize("spread", [1.0, 2.0])
@pytest.mark.slow
def test_without_a_lift_each_comparison_rejects_one_time_in_twenty(spread):
    found = simulate(0, spread)
    rejected = {name: np.mean([run.p_value < 0.05 for run in runs]) for name, runs in found.items()}
    print({name: float(share) for name, share in rejected.items()})
    assert all(0.03 <= share <= 0.075 for share in rejected.values())
    bounded = (run for run in found["both_periods"] if run.low is not None)
    assert all((run.p_value < 0.05) != (run.low <= 0 <= run.high) for run in bounded)


@pytest.mark.slow
def test_intervals_cover_a_planted_lift_and_the_detectable_lift_is_found_four_times_in_five():
    found = simulate(0.1, 1.2)
    covered = {
        name: np.mean([run.low is None or run.low <= 0.1 <= run.high for run in runs])
        for name, runs in found.items()
    }
    print(covered)
    assert all(0.93 <= share <= 0.97 for share in covered.values())
    detectable = np.median([run.detectable_lift for run in found["both_periods"]])
    power = np.mean([run.p_value < 0.05 for run in simulate(detectable, 1.2)["both_periods"]])
    assert 0.72 <= power <= 0.88


def test_with_equal_activity_it_is_welch_s_test_and_within_users_the_paired_one():
    random = np.random.default_rng(0)
    control, treatment = (np.full((size, 10), 20.0) for size in (40, 70))
    for users in (control, treatment):
        users[:, ::2] = random.binomial(20, random.random((len(users), 1)) / 2, (len(users), 5))

    found = compare_all(Moments.from_users(control), Moments.from_users(treatment))

    both = np.vstack([control, treatment])
    changes = (users[:, 2] - users[:, 0] for users in (control, treatment))
    expected = {
        "treatment_vs_control": stats.ttest_ind(control[:, 2], treatment[:, 2], equal_var=False),
        "difference_in_differences": stats.ttest_ind(*changes, equal_var=False),
        "new_vs_old_items": stats.ttest_rel(both[:, 6], both[:, 8]),
    }
    for name, test in expected.items():
        assert found[name].p_value == pytest.approx(test.pvalue)
