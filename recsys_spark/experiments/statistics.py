"""Compares click-through rates, with users as the independent units.

A rate is total clicks / total impressions over a group's users in one cell, such as a period. Its
variance comes from the delta method: how far each user's clicks are from what the rate predicts.
That needs only sums of products, so users are never collected.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from recsys_spark.experiments.moments import Moments
from recsys_spark.kernels.arrays import Doubles

LEVEL, POWER = 0.05, 0.8
FEWEST_USERS, FEWEST_CLICKS = 30, 10


class Term(NamedTuple):
    """One group's rate in one cell, with its weight on each side of a comparison."""

    group: str
    cell: str
    treated: float = 0.0
    baseline: float = 0.0


TERMS = {
    "treatment_vs_control": [Term("treatment", "first", 1), Term("control", "first", 0, 1)],
    "difference_in_differences": [
        Term("treatment", "first", 1),
        Term("treatment", "before", 0, 1),
        Term("control", "first", 0, 1),
        Term("control", "before", 0, -1),
    ],
    "new_vs_old_items": [Term("everyone", "new", 1), Term("everyone", "old", 0, 1)],
    "after_swap": [Term("control", "swapped", 1), Term("treatment", "swapped", 0, 1)],
    "both_periods": [
        Term("treatment", "first", 0.5),
        Term("control", "swapped", 0.5),
        Term("control", "first", 0, 0.5),
        Term("treatment", "swapped", 0, 0.5),
    ],
}


@dataclass(frozen=True)
class Comparison:
    """The result of one test. Lifts are relative: 0.05 is 5% more clicks per impression."""

    treated_ctr: float
    baseline_ctr: float
    lift: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None  # None where there is not enough data for a test
    detectable_lift: float | None = None


def compare_all(control: Moments, treatment: Moments) -> dict[str, Comparison]:
    """Runs each comparison in TERMS whose cells all have impressions."""
    groups = {"control": control, "treatment": treatment, "everyone": control.plus(treatment)}
    return {
        name: _compare(terms, groups)
        for name, terms in TERMS.items()
        if all(groups[term.group].impressions(term.cell) for term in terms)
    }


def _compare(terms: Sequence[Term], groups: dict[str, Moments]) -> Comparison:
    cells = [(groups[term.group], term.cell) for term in terms]
    weights = np.array([(term.treated, term.baseline) for term in terms])
    treated, baseline = map(float, [group.rate(cell) for group, cell in cells] @ weights)
    lift = treated / baseline - 1 if baseline > 0 else None
    by_group = {name: [term for term in terms if term.group == name] for name in groups}
    parts = [_covariance(own, groups[name]) for name, own in by_group.items() if own]
    variances = np.array([[1, -1] @ part @ [1, -1] for part, _ in parts])
    clicks = sum(group.clicks(cell) for group, cell in cells)
    misses = sum(group.impressions(cell) for group, cell in cells) - clicks
    fewest = min(group.users(cell) for group, cell in cells)
    if fewest < FEWEST_USERS or min(clicks, misses) < FEWEST_CLICKS or variances.sum() <= 1e-24:
        return Comparison(treated, baseline, lift)
    # Welch-Satterthwaite degrees of freedom.
    freedom = variances.sum() ** 2 / (variances**2 / [each for _, each in parts]).sum()
    error = math.sqrt(variances.sum())
    bound, margin = stats.t.ppf([1 - LEVEL / 2, POWER], freedom)
    low, high = _fieller(treated, baseline, sum(part for part, _ in parts) * bound**2)
    detectable = float((bound + margin) * error / baseline) if baseline > 0 else None
    p_value = float(2 * stats.t.sf(abs(treated - baseline) / error, freedom))
    return Comparison(treated, baseline, lift, low, high, p_value, detectable)


def _covariance(terms: Sequence[Term], group: Moments) -> tuple[Doubles, float]:
    """Returns this group's part of the two rates' covariance, and its degrees of freedom."""
    slopes = sum(
        np.outer((term.treated, term.baseline), group.residual(term.cell)) for term in terms
    )
    for_rate, for_variance = np.min([group.effective_users(term.cell) for term in terms], axis=0)
    covariance = slopes @ group.products @ np.transpose(slopes) * for_rate / max(for_rate - 1, 0.1)
    # This is the geometric mean of the two effective sizes. With heavy tails, the first alone
    # rejects too often and the second too seldom.
    return covariance, max(math.sqrt(for_rate * for_variance) - 1, 1)


def _fieller(treated: float, baseline: float, scaled: Doubles) -> tuple[float | None, float | None]:
    """Returns Fieller's interval for the lift, which excludes 0 exactly when p < LEVEL."""
    a, b = baseline**2 - scaled[1, 1], treated * baseline - scaled[0, 1]
    if a <= 0 or baseline <= 0:  # the baseline may be zero, so the interval is unbounded
        return None, None
    root = math.sqrt(max(b**2 - a * (treated**2 - scaled[0, 0]), 0))
    return float((b - root) / a - 1), float((b + root) / a - 1)


def sizes_p_value(control: int, treatment: int, share: float) -> float:
    """Tests for sample ratio mismatch: a binomial test of the sizes against `share`."""
    return float(stats.binomtest(treatment, control + treatment, share).pvalue)
