"""Estimates a policy's click-through from impressions that another policy drew at random.

A row's weight w is the policy's probability of its item, over the logged propensity. With n
impressions and c clicks in a row, and a model q of each item's click-through:

    IPS              sum(w c) / sum(n)
    self-normalised  sum(w c) / sum(w n)
    doubly robust    sum(n x the policy's mean q + w (c - n q)) / sum(n)

Intervals treat users as independent. The driver collects only sums.
"""

import math
from typing import Any

from pydantic import BaseModel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.kernels.ratios import SUMS, ratio
from recsys_spark.runs.results import Estimate

CONTEXT = "user", "position", "day"  # what a policy may depend on
ESTIMATORS = "ips", "self_normalised", "doubly_robust"

# The numerator and the denominator of each figure, among a user's sums.
_RATIOS = {
    "logged": ("clicks", "impressions"),
    "ips": ("weighted_clicks", "impressions"),
    "self_normalised": ("weighted_clicks", "weights"),
    "doubly_robust": ("robust", "impressions"),
    "support": ("weights", "impressions"),
}
_PRIOR_CLICKS = 5
_FEWEST_IMPRESSIONS, _FEWEST_CLICKS = 100, 10  # both as effective sample sizes
_SUPPORT_TOLERANCE, _LEAST_SUPPORT = 0.05, 0.5


class PolicyValue(BaseModel):
    impressions: float = 0  # randomised impressions in contexts that the policy covers
    effective_impressions: float = 0  # the effective sample size, given the weights
    effective_clicks: float = 0
    logged: Estimate | None = None  # the click-through that those impressions had
    support: Estimate | None = None  # the mean weight, which is 1 if the log covers the policy
    ips: Estimate | None = None
    self_normalised: Estimate | None = None
    doubly_robust: Estimate | None = None
    note: str | None = None  # why an estimate is left out


def estimate_policies(log: DataFrame, policies: DataFrame) -> dict[str, PolicyValue]:
    """Returns all estimates of each policy that covers any row, even unsupported ones.

    `log` is in `impressions.log.SCHEMA`. `policies` has the columns policy, item, probability and
    any of CONTEXT, and a row for each item that a policy may pick in a context.
    """
    weight, shown, clicks = F.col("weight"), F.col("impressions"), F.col("clicks")
    terms = {
        "impressions": shown,
        "clicks": clicks,
        "weights": weight * shown,
        "weighted_clicks": weight * clicks,
        "robust": shown * F.col("mean_rate") + weight * (clicks - shown * F.col("rate")),
        "squares": weight * weight * shown,
    }
    by_user = weighted(log, policies).groupBy("policy", "user")
    users = by_user.agg(*(F.sum(term).alias(name) for name, term in terms.items()))
    sums = (_sums(*map(F.col, parts)).alias(name) for name, parts in _RATIOS.items())
    squares = F.sum("squares").alias("squares")
    return {
        row["policy"]: _value(row) for row in users.groupBy("policy").agg(*sums, squares).collect()
    }


def weighted(log: DataFrame, policies: DataFrame) -> DataFrame:
    """Returns the log's rows for each policy, with weight, rate (q) and the policy's mean_rate.

    Users are in two folds, and each fold's q is fitted to the other.
    """
    log = log.withColumn("fold", F.pmod(F.xxhash64("user"), F.lit(2)))
    clicks, shown = log.agg(F.sum("clicks"), F.sum("impressions")).collect()[0]
    usual = (clicks + 1) / (shown + 1)
    rate = (F.sum("clicks") + _PRIOR_CLICKS) / (F.sum("impressions") + _PRIOR_CLICKS / usual)
    rates = log.groupBy((1 - F.col("fold")).alias("fold"), "item").agg(rate.alias("rate"))

    def with_rates(table: DataFrame) -> DataFrame:
        return table.join(rates, ["fold", "item"], "left").fillna(usual, "rate")

    keys = [name for name in CONTEXT if name in policies.columns]
    picks = with_rates(policies.withColumn("fold", F.expr("explode(array(0L, 1L))")))
    mean_rate = F.sum(F.col("probability") * F.col("rate")).alias("mean_rate")
    contexts = picks.groupBy("policy", "fold", *keys).agg(mean_rate)
    rows = with_rates(log).join(contexts, ["fold", *keys], "inner")
    rows = rows.join(policies, ["policy", *keys, "item"], "left")
    return rows.withColumn("weight", F.coalesce("probability", F.lit(0.0)) / F.col("propensity"))


def _sums(x: Column, y: Column) -> Column:
    terms = {"n": F.lit(1.0), "x": x, "y": y, "xx": x * x, "xy": x * y, "yy": y * y}
    return F.array(*(F.sum(terms[name]) for name in SUMS))


def _value(row: Any) -> PolicyValue:
    _, weights, impressions, *_ = row["support"]
    size, rate = weights**2 / (row["squares"] or 1), min(row["ips"][1] / (weights or 1), 1)
    # Clicks are rare, so the largest weights may have had none, and the users' sums then vary too
    # little. This is the margin that the weights alone imply.
    least_margin = 1.96 * math.sqrt(row["squares"] * rate * (1 - rate))
    estimates = {
        name: _estimate(row[name], least_margin if name in ESTIMATORS else 0) for name in _RATIOS
    }
    sizes = {"effective_impressions": size, "effective_clicks": size * rate}
    return PolicyValue(impressions=impressions).model_copy(update=sizes | estimates)


def _estimate(sums: list[float], least_margin: float) -> Estimate | None:
    """Returns a ratio with an interval on the log scale, since a few large weights skew the sums.

    `least_margin` is a lower bound on the numerator's margin of error.
    """
    if not (denominator := sums[SUMS.index("y")]):
        return None
    found = Estimate(**ratio(*sums))
    if found.high is None:
        return found
    value, margin = found.value, max(found.high - found.value, least_margin / denominator)
    if margin >= value:
        return Estimate(value=value, low=min(value, 0), high=value + margin)
    factor = math.exp(margin / value)
    return Estimate(value=value, low=value / factor, high=value * factor)


def supported(value: PolicyValue, relative: bool = False) -> PolicyValue:
    """Returns the value without the estimates that the log cannot support, and with the reason.

    With `relative`, the policy's probabilities were right only up to a factor.
    """
    refused = dict.fromkeys(ESTIMATORS)
    support = Estimate(value=1) if relative else value.support or Estimate(value=0)
    low, high = (support.value if end is None else end for end in (support.low, support.high))
    if not value.impressions:
        note = "it has a choice for none of the log's randomised rows; check its ids and positions"
    elif high < _LEAST_SUPPORT:
        note = f"the log could have shown only about {support.value:.0%} of its choices"
    elif low > 1 + _SUPPORT_TOLERANCE:
        note = f"its mean weight is {support.value:.2f} and not 1, so the propensities are too low"
    elif (
        value.effective_impressions < _FEWEST_IMPRESSIONS or value.effective_clicks < _FEWEST_CLICKS
    ):
        note = (
            f"the log is worth {value.effective_impressions:.0f} impressions and "
            f"{value.effective_clicks:.0f} clicks of it, and it takes {_FEWEST_IMPRESSIONS} and "
            f"{_FEWEST_CLICKS}"
        )
    elif high < 1 - _SUPPORT_TOLERANCE:
        del refused["self_normalised"]
        note = f"the estimate is of the {support.value:.0%} of its choices that the log could show"
    elif relative:
        return value.model_copy(update=dict.fromkeys(["ips", "doubly_robust", "support"]))
    else:
        return value
    return value.model_copy(update=refused | {"note": note})
