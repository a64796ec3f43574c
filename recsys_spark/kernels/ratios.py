"""Estimates a metric and its confidence interval from sums over users.

Every accuracy metric is a ratio, sum x / sum y. For a mean over users, y is 1. Six sums give the
ratio and its interval, so per-user values are never collected.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

SUMS = ("n", "x", "y", "xx", "xy", "yy")


def ratio_sums(x: ArrayLike, y: ArrayLike = 1.0) -> list[float]:
    """Returns the sums named in SUMS, from each user's x and y."""
    x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
    return [float(total) for total in (len(x), x.sum(), y.sum(), x @ x, x @ y, y @ y)]


def ratio(
    n: float, x: float, y: float, xx: float, xy: float, yy: float, *, least: float = 0.0
) -> dict[str, float]:
    """Returns `value` and, for two users or more, a 95% delta-method interval: `low`, `high`."""
    value = x / y
    if n < 2:
        return {"value": value}
    residuals = max(xx - 2 * value * xy + value**2 * yy, 0.0)
    margin = float(stdtrit(n - 1, 0.975)) * math.sqrt(residuals * n / (n - 1)) / y
    return {"value": value, "low": max(value - margin, least), "high": value + margin}
