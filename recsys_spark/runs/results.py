"""What evaluation and tuning find, as it is stored and printed."""

import datetime
from typing import Any

from pydantic import BaseModel


class Estimate(BaseModel):
    """A value and its 95% confidence interval, which an exact count or a single user lacks."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.value:.4f}"
        return f"{self.value:.4f} ±{max(self.high - self.value, self.value - self.low):.4f}"


Metrics = dict[str, Estimate]  # by name, as "ndcg@20" or "rmse"


class SplitFacts(BaseModel):
    kind: str
    first_test_day: datetime.date | None = None
    last_test_day: datetime.date | None = None
    training_ratings: int
    test_users: int  # those with a relevant item
    new_users: int  # of them, the ones without an event in training
    relevant_pairs: int

    def __str__(self) -> str:
        days = f", from {self.first_test_day} to {self.last_test_day}" * bool(self.first_test_day)
        new = f" {self.new_users:,} of those users are new, and without a list count as misses."
        return (
            f"Split {'at' if self.kind == 'random' else 'by'} {self.kind}: "
            f"{self.training_ratings:,} ratings to "
            f"train on, and {self.relevant_pairs:,} relevant pairs of {self.test_users:,} users "
            f"held out{days}.{new if self.new_users else ''}"
        )


class Outcome(BaseModel):
    settings: dict[str, Any]
    seconds: dict[str, float]
    metrics: Metrics


class Evaluation(BaseModel):
    split: SplitFacts
    models: dict[str, Outcome]
    served: list[
        str
    ] = []  # the models whose lists the run serves, to which the gate's limits apply

    def rows(self) -> list[tuple[str, list[str], int | None]]:
        """For a table with a column for each model: a heading, cells, and which is best."""
        outcomes = list(self.models.values())
        rows = []
        for name in dict.fromkeys(name for outcome in outcomes for name in outcome.metrics):
            found = [outcome.metrics.get(name) for outcome in outcomes]
            rows.append((name, [str(each or "") for each in found], _best(name, found)))
        for step in outcomes[0].seconds:
            rows.append((f"{step}, s", [f"{each.seconds[step]:.1f}" for each in outcomes], None))
        return rows


def is_error(metric: str) -> bool:
    """Whether less is better."""
    return metric in ("rmse", "mae")


def _best(metric: str, found: list[Estimate | None]) -> int | None:
    if metric.split("@")[0] in ("dispersion", "change") or "coverage" in metric:
        return None  # these describe lists, and rank no model
    sign = -1 if is_error(metric) else 1
    values = [sign * each.value if each else float("-inf") for each in found]
    return values.index(max(values)) if values.count(max(values)) == 1 else None


class Trial(BaseModel):
    settings: dict[str, Any]
    score: Estimate
    seconds: float


class Tuning(BaseModel):
    metric: str
    validation: SplitFacts
    trials: list[Trial]  # the first is the config as it stands
    best: Trial
