"""Every accuracy metric is sum x / sum y over users. For a mean over users, y is 1.

Six sums give the ratio and its confidence interval, so users are never collected.
"""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

SUMS = ("n", "x", "y", "xx", "xy", "yy")


def sums_of(x: Any, y: Any = 1.0) -> list[float]:
    x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
    return [float(total) for total in (len(x), x.sum(), y.sum(), x @ x, x @ y, y @ y)]


def ratio(n: float, x: float, y: float, xx: float, xy: float, yy: float) -> dict[str, float]:
    """The value, and with two users or more a 95% interval, by the delta method."""
    value = x / y
    if n < 2:
        return {"value": value}
    residuals = max(xx - 2 * value * xy + value**2 * yy, 0.0)
    margin = float(stdtrit(n - 1, 0.975)) * math.sqrt(residuals * n / (n - 1)) / y
    return {"value": value, "low": max(value - margin, 0.0), "high": value + margin}
